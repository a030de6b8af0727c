"""Says why results are outdated, for the terminal and the report."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pair.study.planning.freshness import DEFAULT_OF, EARLIER_RELEASE, State


def cause_of(changes: Collection[str]) -> str:
    defaults = [each.removeprefix(DEFAULT_OF) for each in changes if each.startswith(DEFAULT_OF)]
    files = [each for each in changes if not each.startswith((DEFAULT_OF, EARLIER_RELEASE))]
    causes = [f"made under earlier defaults ({', '.join(defaults)})"] if defaults else []
    if EARLIER_RELEASE in changes:
        causes.append(f"made by {EARLIER_RELEASE}")
    if files:
        more = " and other files" if len(files) > 3 else ""
        causes.append(f"made before a change to {', '.join(files[:3])}{more}")
    return " or ".join(causes)


def code_notes(
    states: Mapping[Path, State], results: Mapping[str, Path], is_mixed: bool
) -> list[str]:
    """`results` has the last job of each run, and the audit."""
    by_cause: dict[str, list[str]] = {}
    for name, folder in results.items():
        if changes := states[folder].outdated_by:
            by_cause.setdefault(cause_of(changes), []).append(name)
    notes = [f"Outdated, since {cause}: {'; '.join(names)}." for cause, names in by_cause.items()]
    if is_mixed:
        notes.append("This study mixes code versions, so a difference may come from the code.")
    if notes:
        notes.append("To redo these results, add `--config rerun=outdated` to the study's command.")
    return notes
