"""The migrations of jobs' settings, and what the planner must know of earlier releases."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pair.core import usercode
from pair.core.digests import digest, text_digests

Settings = dict[str, Any]

# The defaults of formats 1 and 2 that are no longer today's. Format 3 records its own.
_RELEASED_DEFAULTS = {
    "study": {
        "data.max_prompt_tokens": 1024,
        "generation.max_tokens": 128,
        "training.budget_tokens": 100_000,
        "training.learning_rate": 1e-4,
        "training.max_gradient_norm": 1.0,
        "training.mismatch_cap": None,
        "search.seeds": [1000],
        "search.rule": "best",
        "search.extra_trials": 0,
        "search.ablations_inherit": False,
        "evaluation.fractions": [0.25, 0.5, 0.75, 1.0],
        "evaluation.samples": 2,
        "audit.prompts": 128,
        "audit.head_tokens": 50_000,
        "audit.sweep": True,
    },
    "methods": {
        "pair": {"monitor": "thresholds"},
        "pair_plus": {"history": False, "candidates": 1, "thinning": False},
    },
}
# Where a study was stored if its file gave it no name.
RELEASED_STUDY_NAME = "quickstart"
_MIXES = "mixes code versions"

# For each key that an earlier format may lack, the value that describes how its jobs ran.
_PROBLEM_SET: Settings = {"prompt_template": None, "choice_gold": "auto", "decimal_mark": "auto"}
_PROBLEM_SET |= {"seed": None, "settings": None, "gold_marker": None, "gold_list": "auto"}
_PROBLEM_SET |= {"doubtful_rows": "auto", "last_reply": "auto", "templated": None}
_SECTIONS: dict[str, Settings] = {
    "set": _PROBLEM_SET,
    "grading": {"rewards": {}, "maths_checker": "pair", "reward_seconds": 300.0, "on_error": None},
    "training": {
        **{"budget_steps": None, "lr_warmup_ratio": 0.0, "lr_decay": "none", "lr_min_ratio": 0.0},
        **{"weight_decay": 0.0, "importance_ratio": "token", "loss_function": None},
        # Their `max_gradient_norm` replaces it.
        "max_gradient_ratio": 5.0,
    },
    "search": {"rule": "best", "extra_trials": 0, "budget_share": 1.0, "ablations_inherit": False},
    "evaluation": {
        **{"samples_by_benchmark": {}, "top_p": 1.0, "top_k": None, "max_tokens": None},
        "responses": None,
    },
    "compute": {"response_megabytes": 4.0, "nodes": 1},
}
_METHODS: dict[str, Settings] = {
    "pair": {"token_share": None, "monitor": "thresholds"},
    "pair_plus": {"history": False, "candidates": 1, "thinning": False},
}
_MOVED = {
    "pair.storage": "pair.core.storage",
    "pair.engines.contract": "pair.core.engine",
    "pair.sampling.ledger": "pair.core.metered",
    "pair.sampling": "pair.core",
}
# What the loaders of release 0.1 hashed to.
_LOADERS = {"data": "79b5a70edaff346c", "overlap": "4176dbd144f701bc"}
# Marks the settings of format 1, which has no digests of files and no modules of the user's but
# the one that the study names.
UNRECORDED = "unrecorded"
_START = re.compile(r"(?m)^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+) .* starts, with code version ")
_CRASH = re.compile(r"Fatal Python error: ((?:Segmentation|Bus|Illegal|Floating).*)")
# Where one entry of a log ends, and another of any rank begins.
_NEXT_ENTRY = re.compile(r"\n(?:\d{4}-\d\d-\d\d \d\d:\d\d:\S+ [A-Z]+ |Fatal Python error: )")


def job_from_1(job: Settings, path: Path) -> Settings:
    settings, labels = job["settings"], job["settings"].get("labels")
    title = f"{labels['arm']}, seed {settings['seed']}" if labels and not labels["trial"] else ""
    if job["kind"] == "report":
        settings = settings | {"code_notes": _mixed_versions(job["inputs"], path.parents[2])}
    return job | {"title": title, "settings": settings | {UNRECORDED: True}}


def _mixed_versions(inputs: Mapping[str, str], versions: Path) -> list[str]:
    """The note that format 2 gave a report whose runs had different code."""
    paths = (versions / each / "manifest.json" for each in inputs.values())
    runs = (each for each in paths if each.parts[-3] in ("train", "generate") and each.exists())
    codes = {json.loads(each.read_bytes())["code_version"] for each in runs}
    return [f"This comparison {_MIXES}."] if len(codes) > 1 else []


def manifest_from_1(manifest: Settings, path: Path) -> Settings:
    """It did not record which code a job used."""
    return manifest | {"code": None, "settings": manifest["settings"] | {UNRECORDED: True}}


def job_from_2(job: Settings, path: Path) -> Settings:
    return job | {"settings": _settings_from_2(job["kind"], job["settings"])}


def manifest_from_2(manifest: Settings, path: Path) -> Settings:
    settings = _settings_from_2(manifest["kind"], manifest["settings"])
    del settings["user_code"]
    return manifest | {"settings": settings, "user_files": {}}


def tallies_from_2(tallies: Settings, path: Path) -> Settings:
    """A variant was named without the settings added since format 1. FLOPs left attention out."""
    settings = json.loads(path.with_name("job.json").read_bytes())["settings"]
    method, renamed = settings["method"], {}
    for stored in settings["variants"].values():
        added = _METHODS.get(method, {})
        named = {key: each for key, each in stored.items() if (key, each) not in added.items()}
        renamed[digest([method, added | stored])] = tallies[digest([method, named])]
    for each in renamed.values():
        if "tally" in each:
            each["tally"]["counts_attention"] = False
    return renamed


def whole_settings(method: str, stored: Settings) -> Settings:
    return _METHODS.get(method, {}) | stored


def _settings_from_2(kind: str, stored: Settings) -> Settings:
    settings = _with_sections(stored)
    texts, method = settings["user_code"], settings.get("method", "")
    settings["user_digests"] = text_digests(texts)
    settings["user_code"] = {file: _with_present_imports(text) for file, text in texts.items()}
    if kind == "train":
        settings["method_settings"] = whole_settings(method, settings["method_settings"])
    elif kind == "data":
        settings |= {"scored": False, "limits": None, "model_was_unknown": False}
    elif kind == "preflight":
        settings.pop("seed", None)
    elif kind == "tune":
        settings = {"rule": "best"} | settings
    elif kind == "replay":
        variants = (whole_settings(method, each) for each in settings["variants"].values())
        settings["variants"] = {digest([method, each]): each for each in variants}
    elif kind in ("audit", "report"):
        settings["user_code"] = {}
        settings["arms"] = {name: _arm(arm, kind, texts) for name, arm in settings["arms"].items()}
    if kind == "audit":
        settings["audit"] = {"extended": False} | settings["audit"]
    elif kind == "report":
        settings = _report(settings)
    return settings


def _with_present_imports(text: str) -> str:
    """As the changelog asks the user to write them, so that this edit retrains nothing."""
    if "pair.engines.contract" in text:
        text = re.sub(r"\bExchange\b", "TokenSequence", text)
    for old, new in _MOVED.items():
        text = re.sub(rf"\b{re.escape(old)}\b", new, text)
    return text


def _with_sections(stored: Settings) -> Settings:
    return stored | {
        name: added | stored[name] for name, added in _SECTIONS.items() if name in stored
    }


def _arm(arm: Settings, kind: str, texts: Mapping[str, str]) -> Settings:
    method = arm["method"]
    settings = whole_settings(method, arm["settings"])
    if kind == "audit":
        return arm | {"settings": settings, "variant": digest([method, settings])}
    return arm | {"settings": settings, "summary": usercode.summary(method, texts)}


def _report(settings: Settings) -> Settings:
    study: Settings = {"contrasts": {}, "allow_mixed_code": False} | _with_sections(
        settings["study"]
    )
    saving = {"cost": "tokens", "margin_share": 0.0}
    study["contrasts"] = {name: saving | each for name, each in study["contrasts"].items()}
    data, audit = study["data"], study["audit"]
    benchmarks = {name: _PROBLEM_SET | each for name, each in data["benchmarks"].items()}
    study["data"] = data | {"train": _PROBLEM_SET | data["train"], "benchmarks": benchmarks}
    study["search"]["problems"] = _PROBLEM_SET | study["search"]["problems"]
    audited = audit["problems"] and _PROBLEM_SET | audit["problems"]
    study["audit"] = {"extended": False} | audit | {"problems": audited}

    notes, arms = settings.get("code_notes", []), list(settings["arms"])
    is_mixed = any(_MIXES in note for note in notes)
    mixed = [[arm, arm] for arm in arms if is_mixed]
    return {"order": arms} | settings | {"study": study, "code_notes": notes, "mixed_code": mixed}


def unrecorded_settings(settings: Settings, folder: Path, present: Settings) -> Settings:
    """What format 1 left unrecorded of a job's settings, taken from the `present` ones.

    That release hashed the digests of a job's files into its folder's name, which so confirms them.
    """
    files = {"files": present["files"]} if _was_made_from(folder, present.get("files")) else {}
    return files | {"user_code": present["user_code"] | settings["user_code"]}


def _was_made_from(folder: Path, files: Mapping[str, str] | None) -> bool:
    paths = (folder / name for name in ("manifest.json", ".manifest.json"))
    path = next((each for each in paths if each.exists()), None)
    if files is None or path is None:
        return False
    manifest = json.loads(path.read_bytes())
    kind, hashed = manifest["kind"], manifest["settings"]
    del hashed["compute"], hashed["wandb"]
    if kind == "model":
        hashed["model"] = files
    else:
        hashed["set"]["path" if hashed["set"]["path"] else "source"] = files
        hashed["code"] = _LOADERS[kind]
    inputs = {name: each["identity"] for name, each in manifest["inputs"].items()}
    return digest([kind, hashed, inputs]) == manifest["identity"]


def runnable(method: str, settings: Settings) -> Settings:
    """A method's stored settings, with today's value in place of one that no longer exists."""
    is_retired = method == "pair" and settings.get("monitor") == "thresholds"
    return settings | {"monitor": "evidence"} if is_retired else settings


def released_defaults(root: Path) -> list[Settings]:
    """A study's record of its defaults, if an earlier release has trained in its folder."""
    return [_RELEASED_DEFAULTS] if any(map(is_released, root.glob("versions/train/*"))) else []


def is_set_aside(name: str) -> bool:
    """Release 0.1 renamed a result's folder when it was repeated."""
    return re.fullmatch(r"[0-9a-f]{16}-earlier-\d+", name) is not None


def state_from_log(log: Path) -> Settings:
    """A job that runs on the code of formats 1 and 2 tells its state in its log alone."""
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    starts, numbers = _START.findall(text), re.findall(r"runs as Slurm job (\d+)", text)
    attempt = text.rpartition(" starts, with code version ")[2].rpartition("runs as Slurm job")[2]
    _, failed, rest = attempt.rpartition(" ERROR pair.steps: ")
    failure = _NEXT_ENTRY.split(rest)[0].rstrip().rpartition("\n")[2] if failed else None
    crashes = (f"the process crashed: {each}" for each in _CRASH.findall(attempt))
    return {
        "began": datetime.fromisoformat(starts[-1]).timestamp() if starts else None,
        "slurm_job": numbers[-1] if numbers else None,
        "failure": next(crashes, failure),
    }


def is_released(folder: Path) -> bool:
    try:
        return json.loads((folder / "job.json").read_bytes())["format_version"] < 3
    except (OSError, ValueError, KeyError, TypeError):
        return False
