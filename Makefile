PYTHON ?= python3
CORES ?= 2
VENV := .venv
BIN := $(VENV)/bin
# Named by content, so that a fresh checkout of the same requirements installs nothing.
INSTALLED := $(VENV)/installed-$(firstword $(shell cat pyproject.toml constraints.txt | cksum))

.PHONY: run test lint

# make run ARGS="--configfile config/smoke.yaml"
run: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES) $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(CORES) --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow

$(INSTALLED):
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	rm -f $(VENV)/installed-*
	touch $@
