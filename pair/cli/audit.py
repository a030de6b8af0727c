"""`pair audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pair.cli.settings import Files, MoreOverrides, Overrides, merged_settings
from pair.errors import require

# VIP downloads a sentence-embedding model, so it is audited only on request.
NOT_BY_DEFAULT = ("vip",)


def audit(
    model: Annotated[
        list[str],
        typer.Option(help="A folder, a hub name or builtin. Repeat it for later checkpoints."),
    ],
    problems: Annotated[str, typer.Option(help="A problem file, a named set or chains/<split>.")],
    method: Annotated[
        list[str] | None,
        typer.Option(help="A method or file.py:Class; may be repeated. By default all but vip."),
    ] = None,
    prompts: Annotated[int | None, typer.Option(help="How many problems to audit.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The longest response.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("results/audit"),
    configfile: Files = None,
    config: Overrides = None,
    more: MoreOverrides = None,
) -> None:
    """Measure the bias and the noise of the methods' gradients on a model, without training."""
    from pair.analysis.audit.store import describe, read_audit
    from pair.core.sections import as_mapping
    from pair.core.settings import Model
    from pair.study.config.load import check_model, load_without_training
    from pair.study.links import link_result
    from pair.study.local import run_here
    from pair.study.outputs import require_own_folder
    from pair.study.planning.plan import plan_audit_alone
    from pair.tasks.loading.locations import CHAINS
    from pair.tasks.workers import usable_cores

    require(len(set(model)) == len(model), "--model names one model twice")
    require_own_folder(out, "audit")
    raw = merged_settings(configfile or [], config, more)

    def section(name: str) -> dict[str, Any]:
        raw[name] = as_mapping(raw.get(name), name)
        return raw[name]

    section("model")["name"] = model[0]
    section("compute").setdefault("threads", usable_cores())
    section("audit").setdefault("sweep", True)
    section("audit").update(enabled=True, problems=None, run=None, checkpoints=[])
    if prompts is not None:
        section("audit")["prompts"] = prompts
    if max_tokens is not None:
        section("generation")["max_tokens"] = max_tokens
    # Column names and limits that were set for another file do not apply to this one.
    chosen = as_mapping(section("data").get("train"), "data.train")
    chosen = chosen if chosen.get("source", problems) == problems else {}
    section("data").update(train=chosen | {"source": problems}, benchmarks={})
    if method or not raw.get("arms"):
        raw |= {"arms": _arms(method), "ablations": False}
    study = load_without_training(raw)
    if problems.startswith(CHAINS):
        study.data.train.limit = study.data.train.limit or 2 * study.audit.prompts
    later = [Model(name) for name in model[1:]]
    for each in later:
        check_model(each)

    plan = run_here(plan_audit_alone(study, later, out), lambda plan: plan.due)
    link_result(out / "audit", plan.links[out / "audit"])
    print(describe(read_audit(out / "audit")))
    print(f"\nThe whole audit is {out / 'audit' / 'index.html'}")


def _arms(methods: list[str] | None) -> dict[str, Any]:
    from pair.methods.registry import METHODS

    arms: dict[str, Any] = {}
    for method in dict.fromkeys(
        methods or (each for each in METHODS if each not in NOT_BY_DEFAULT)
    ):
        name = method.rpartition(":")[2]
        require(name not in arms, f"--method: two methods are named {name}")
        arms[name] = {"method": method}
    return arms
