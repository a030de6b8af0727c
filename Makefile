PYTHON ?= python3
CORES ?= 2
VENV := .venv
BIN := $(VENV)/bin
# Named by content, so that a fresh checkout of the same requirements installs nothing.
INSTALLED := $(VENV)/installed-$(firstword $(shell cat pyproject.toml constraints.txt | cksum))

# CPU=1 installs a torch that needs no CUDA. On Linux, PyPI's brings gigabytes of it.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
CPU_TORCH := install --no-compile --no-deps --constraint constraints.txt --index-url $(TORCH_INDEX) torch

# The CPU build of vLLM pins its own dependencies, so its tests have their own environment.
VLLM ?= $(CI)
VLLM_VENV := .venv-vllm
VLLM_REQUIREMENTS := tests/real_vllm/requirements.txt
VLLM_INSTALLED := $(VLLM_VENV)/installed-$(firstword $(shell cat $(VLLM_REQUIREMENTS) constraints.txt | cksum))
ifneq ($(VLLM),)
install: $(VLLM_INSTALLED)
test: export PAIR_TEST_VLLM_PYTHON := $(abspath $(VLLM_VENV))/bin/python
endif

.DEFAULT_GOAL := run
# Python compiles the modules that it imports, which is quicker than having pip compile them all.
unexport PYTHONDONTWRITEBYTECODE
.PHONY: install run test lint samples record

install: $(INSTALLED)

# make run ARGS="--configfile config/smoke.yaml"
run: $(INSTALLED)
	$(BIN)/snakemake --cores $(CORES) $(ARGS)

# make test ARGS=tests/unit runs the quick tier. VLLM=1 includes the tests on real vLLM, as CI does.
# There is one worker more than cores, since the Slurm tests mostly wait.
test: install
	$(BIN)/pytest --numprocesses $$(($(CORES) + 1)) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow

# Stores a tiny study in the present format, which every later release must open.
samples: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python tests/formats/write_samples.py

# make record STUDY=trial copies a finished study's report and audit tables to where git keeps
# them.
record:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m pair.study.recording "results/$(STUDY)"

$(INSTALLED):
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(if $(filter 1,$(CPU)),$(BIN)/pip $(CPU_TORCH))
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable ".[dev]"
	rm -f $(VENV)/installed-*
	touch $@

# torch goes first, so that vLLM finds the build that constraints.txt names. Its companions are
# built for CUDA and break the import of transformers.
$(VLLM_INSTALLED):
	test -x $(VLLM_VENV)/bin/pip || $(PYTHON) -m venv $(VLLM_VENV)
	$(if $(filter 1,$(CPU)),$(VLLM_VENV)/bin/pip $(CPU_TORCH))
	$(VLLM_VENV)/bin/pip install --no-compile --constraint constraints.txt torch
	$(VLLM_VENV)/bin/pip install --no-compile --requirement $(VLLM_REQUIREMENTS)
	$(VLLM_VENV)/bin/pip uninstall --yes torchvision torchaudio torchcodec
	rm -f $(VLLM_VENV)/installed-*
	touch $@
