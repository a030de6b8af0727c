import math
from pathlib import Path
from types import SimpleNamespace

from pair.core.storage.disk import free_bytes


def test_a_folder_not_yet_made_has_the_disk_of_its_nearest_parent(tmp_path, monkeypatch):
    mounted = tmp_path / "scratch"
    mounted.mkdir()
    (tmp_path / "results").symlink_to(mounted)
    monkeypatch.setattr(
        "shutil.disk_usage",
        lambda path: SimpleNamespace(total=100, free=70 if path.samefile(mounted) else 3),
    )
    monkeypatch.chdir(tmp_path)
    assert free_bytes(Path("results/new/study")) == 70
    assert free_bytes(Path("elsewhere/study")) == 3


def test_a_file_system_that_reports_no_size_refuses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=0, free=0))
    assert free_bytes(tmp_path) == math.inf
