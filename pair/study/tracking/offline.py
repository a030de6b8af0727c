"""Keeps offline runs that hold the user's source away from `wandb sync`."""

import re
from pathlib import Path

# In an artifact's metadata.
_SOURCE = re.compile(rb'"user_code": ?\{"')
# A run's file is in blocks, and a record that spans two has a header in between.
_BLOCK_BYTES, _HEADER_BYTES = 2**15, 7


def hold_back_source(scratch: Path) -> Path | None:
    """Move such runs aside and forget that they were sent. Returns the place, if any was moved."""
    place = scratch / "held-back"
    files = list(scratch.glob("offline-run-*/run-*.wandb"))
    runs = {file.stem for file in files if _holds_source(file)}
    for run in runs:
        for receipt in scratch.glob(f"sent/*/{run}.json"):
            receipt.unlink()
    for file in files:
        if file.stem in runs:
            place.mkdir(exist_ok=True)
            file.parent.rename(place / file.parent.name)
    return place if runs else None


def _holds_source(file: Path) -> bool:
    data = file.read_bytes()
    starts = range(0, len(data), _BLOCK_BYTES)
    joined = b"".join(data[at + _HEADER_BYTES : at + _BLOCK_BYTES] for at in starts)
    return _SOURCE.search(joined) is not None
