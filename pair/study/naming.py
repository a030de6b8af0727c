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
    if study.file_stem is None or (RESULTS / study.study / "versions").exists():
        return study
    records = history(RESULTS / earlier.study)
    if any(each.file_stem == study.file_stem for each in records):
        return earlier
    states = plan_as_it_stands(earlier).states.values() if records else ()
    runs = (each for each in states if each.job.kind == "train" and each.has_begun)
    return earlier if any(is_released(each.job.folder) for each in runs) else study
