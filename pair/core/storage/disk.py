"""How much room a disk has, and sizes as messages give them."""

import math
import shutil
from pathlib import Path


def free_bytes(folder: Path) -> float:
    """On the disk that holds `folder`, or that will once it is made."""
    disk = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
    # Some network file systems report no size at all.
    return disk.free if disk.total else math.inf


def shown(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
