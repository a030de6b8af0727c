"""What each format version stored, kept as one archive a version in tests/formats."""

import io
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from support import ROOT

_UNPACKED = TemporaryDirectory()


def archive_of(version):
    return ROOT / f"tests/formats/version-{version}.tar.xz"


def pack(folder, version):
    """The same files give the same archive, which records no time, owner or mode of theirs."""
    with tarfile.open(archive_of(version), "x:xz") as archive:
        for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


def unpack(version, folder):
    """A copy of a version's study folder that the test may change."""
    with tarfile.open(archive_of(version)) as archive:
        for member in archive:
            path = Path(folder, member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return Path(folder)


@cache
def samples(version):
    """The copy that all tests share, and only read."""
    return unpack(version, Path(_UNPACKED.name, f"version-{version}"))
