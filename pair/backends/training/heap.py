"""Decides when glibc gives freed memory back to the system.

By default it does so after almost every pass, and the next pass faults the same pages in again. If
it never did, the heap would fragment and grow, since tensors change size with each step.
"""

import ctypes
import platform

TRIM_EVERY = 20
KEPT_BYTES = 2**30
# Setting the first of glibc's thresholds stops the second from growing to this by itself.
LARGEST_ON_HEAP = 2**25
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_pages() -> None:
    """It affects the whole process, so only our own jobs call it."""
    if _GLIBC:
        _GLIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_ON_HEAP)


def trim_heap(step: int) -> None:
    if step % TRIM_EVERY == 0:
        return_freed_pages()


def return_freed_pages() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
