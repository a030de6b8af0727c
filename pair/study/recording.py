"""What `make record` runs: copies a study's report and audit tables to its `recorded` folder."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from pair.analysis.report.loading import shows_source
from pair.core.storage.documents import MANIFEST, read_document, write_document
from pair.errors import UserError, require
from pair.study.outputs import is_own_file, not_ours

_REPORT = (
    *("index.html", "*.csv", "verdict.json", "rollouts.json", "study.yaml"),
    *("tables/*", "figures/*"),
)
_AUDIT = ("*.csv", "audit.json")
_LIST = ".files.json"


def record(root: Path) -> None:
    # The folder of `pair audit` has no runs, and so no report.
    last = root / ("report" if (root / "runs").exists() else "audit")
    require((last / MANIFEST).exists(), f"{last} has not finished, so there is nothing to record")
    recorded = root / "recorded"
    copies = _copies(root / "report", _REPORT, recorded)
    copies |= _copies(root / "audit", _AUDIT, recorded / "audit")
    earlier = _earlier_files(recorded, copies)
    for copy, file in copies.items():
        require(
            not shows_source(file),
            f"{file} shows your Python files; run the study again to write it without them",
        )
        if copy.exists() and copy not in earlier:
            raise not_ours(copy)

    for path in earlier:
        path.unlink(missing_ok=True)
    recorded.mkdir(exist_ok=True)
    write_document(
        recorded / _LIST, {"files": [str(each.relative_to(recorded)) for each in copies]}
    )
    for copy, file in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _copies(source: Path, patterns: tuple[str, ...], target: Path) -> dict[Path, Path]:
    files = sorted(file for pattern in patterns for file in source.glob(pattern))
    return {target / file.relative_to(source): file for file in files}


def _earlier_files(recorded: Path, copies: Iterable[Path]) -> set[Path]:
    """What the last call wrote. A record with no list is known by its verdict or its audit."""
    if (recorded / _LIST).exists():
        listed = read_document(recorded / _LIST)["files"]
        return {path for path in recorded.rglob("*") if str(path.relative_to(recorded)) in listed}
    records = (recorded / "verdict.json", recorded / "audit" / "audit.json")
    return set(copies) if any(is_own_file(each, '"format_version"') for each in records) else set()


if __name__ == "__main__":
    try:
        record(Path(sys.argv[1]))
    except UserError as error:
        sys.exit(f"Error: {error}")
