"""Finds the folder of a study whose file gives it no name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pair.core.storage.migrations.jobs import RELEASED_STUDY_NAME, is_released
from pair.study.config.files import read_study
from pair.study.config.schema import Study
from pair.study.installed import RESULTS
from pair.study.planning.earlier_defaults import history
from pair.study.planning.plan import plan_as_it_stands


def open_study(files: Sequence[Path], overrides: Sequence[str]) -> Study:
    """It takes its file's name, unless an earlier release has stored it under another."""
    study = read_study(files, overrides)
    earlier = replace(study, study=RELEASED_STUDY_NAME)
    records = history(RESULTS / earlier.study) if study.file_stem else []
    if not records or _begun_runs(study):
        return study
    is_moved_in = any(each.file_stem == study.file_stem for each in records)
    return earlier if is_moved_in or any(map(is_released, _begun_runs(earlier))) else study


def _begun_runs(study: Study) -> list[Path]:
    states = plan_as_it_stands(replace(study, reuse=[])).states
    return [
        folder for folder, each in states.items() if each.job.kind == "train" and each.has_begun
    ]
