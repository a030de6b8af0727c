"""The W&B project, or the offline folder, that a study is sent to."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import wandb
from wandb_workspaces._graphql import execute_graphql

from pair.core.digests import digest
from pair.core.storage.documents import read_document, write_document
from pair.errors import require
from pair.study.config.schema import Tracking
from pair.study.tracking.runs import ACCURACIES, TOKENS, RunSpec

Row = dict[str, Any]

# W&B asks this to resume a run, and appends its rows after that count.
_QUERY = """
query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) {
    bucket(name: $name, missingOk: true) { historyLineCount summaryMetrics }
  }
}
"""
_FILES_QUERY = """
query RunFiles($project: String!, $entity: String!, $name: String!, $fileNames: [String]) {
  project(name: $project, entityName: $entity) {
    run(name: $name) { files(names: $fileNames) { edges { node { md5 } } } }
  }
}
"""
_VIEWER_QUERY = "query Viewer { viewer { username entity } }"

CONNECT_SECONDS = 30


@dataclass(frozen=True)
class RemoteRun:
    """What a destination holds of a run."""

    rows: int
    summary: Row | None
    """None offline, where it is in the same file as the rows."""
    lacks_media: bool = False
    """Whether a page or table is missing, whose file is uploaded apart from its row."""


class Receipts:
    """What has been sent to a destination. Each receipt is a file, so writers cannot collide."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str) -> dict[str, Any]:
        path = self._folder / f"{key}.json"
        return read_document(path) if path.exists() else {}

    def write(self, key: str, content: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_document(self._folder / f"{key}.json", content)


class Destination:
    def __init__(self, root: Path, tracking: Tracking) -> None:
        self.root = root.absolute()
        self.scratch = self.root / "wandb"
        self.scratch.mkdir(parents=True, exist_ok=True)
        os.environ["WANDB_DATA_DIR"] = str(self.scratch / "data")
        os.environ["WANDB_CACHE_DIR"] = str(self.scratch / "cache")
        os.environ["WANDB_SILENT"] = "true"
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

        settings = wandb.setup().settings
        require(settings.mode != "disabled", "W&B is disabled; set WANDB_MODE to online or offline")
        self.offline = settings.mode in ("offline", "dryrun")
        self.project, self.entity = tracking.project, tracking.entity or settings.entity
        if not self.offline:
            require(
                wandb.login(prompt=False, verify=False),
                "no W&B account: run `wandb login`, or set WANDB_MODE=offline and upload later "
                "with `wandb sync`",
            )
            self.api = wandb.Api(timeout=CONNECT_SECONDS)
            self.entity = self.entity or self.api.default_entity
        server = None if self.offline else settings.base_url
        self.receipts = Receipts(
            self.scratch / "sent" / digest([server, self.entity, self.project])
        )

    @cached_property
    def person(self) -> str:
        """Who publishes. People who share a service account name themselves as W&B asks."""
        viewer = execute_graphql(self.api, _VIEWER_QUERY)["viewer"]
        return os.environ.get("WANDB_USERNAME") or viewer["username"] or viewer["entity"]

    @contextmanager
    def unnamed_staging(self) -> Iterator[None]:
        """W&B tells its server where it staged each file, so let it reach them through a link.

        Offline, the path has to last until `wandb sync`.
        """
        with TemporaryDirectory() as folder:
            if not self.offline:
                link = Path(folder, "study")
                link.symlink_to(self.scratch)
                os.environ["WANDB_DATA_DIR"] = str(link / "data")
            try:
                yield
            finally:
                os.environ["WANDB_DATA_DIR"] = str(self.scratch / "data")

    def open(self, spec: RunSpec, finish_seconds: float) -> wandb.Run:
        """Start the run, or continue it."""
        settings = wandb.Settings(
            init_timeout=CONNECT_SECONDS,
            finish_timeout=finish_seconds,
            finish_timeout_raises=True,
            # These would describe the process that sends, which is not the one that trained.
            console="off",
            disable_git=True,
            disable_job_creation=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        run = wandb.init(
            entity=self.entity,
            project=self.project,
            dir=self.root,
            resume="allow",
            reinit="create_new",
            settings=settings,
            **asdict(spec),
        )
        # A continued run would keep the name that its arm had before.
        run.config.update(spec.config, allow_val_change=True)
        run.define_metric(TOKENS)
        for section in ("train", *ACCURACIES):
            run.define_metric(f"{section}/*", step_metric=TOKENS)
        return run

    def held(self, run_id: str) -> RemoteRun | None:
        """What the destination has of a run. None if the server does not know the run."""
        if self.offline:
            return RemoteRun(self.receipts.read(f"run-{run_id}").get("rows", 0), None)
        return ask_server(self.api, self.entity, self.project, run_id)

    def rows_held(self, run_id: str) -> int:
        held = self.held(run_id)
        return held.rows if held else 0

    def confirm(self, spec: RunSpec, rows: Sequence[Row], seconds: float) -> None:
        """Wait until the server has the rows. W&B ends a run without a word if it refuses them."""
        deadline = time.monotonic() + seconds
        while not self.offline and (lacking := shortfall(self.held(spec.id), rows)):
            require(
                time.monotonic() < deadline,
                f'W&B did not take {lacking} of the run "{spec.name}"; check your access to '
                f"{self.entity}/{self.project} and its quota, then publish again",
            )
            time.sleep(min(1.0, seconds))

    def log_row(self, run: wandb.Run, index: int, row: Row) -> None:
        # Online, W&B numbers the rows. It would drop one that is below the step of its summary,
        # which may have arrived without the rows.
        run.log(row, step=index if self.offline else None, commit=True)


def ask_server(api: wandb.Api, entity: str, project: str, run_id: str) -> RemoteRun | None:
    place = {"entity": entity, "project": project, "name": run_id}
    run = (execute_graphql(api, _QUERY, place)["model"] or {}).get("bucket")
    if not run:
        return None
    summary, lacks_media = json.loads(run["summaryMetrics"] or "{}"), False
    media = [each["path"] for each in summary.values() if isinstance(each, dict) and "path" in each]
    if media and (
        found := execute_graphql(api, _FILES_QUERY, place | {"fileNames": media}).get("project")
    ):
        # A file that never arrived has the digest "0".
        arrived = [each for each in found["run"]["files"]["edges"] if each["node"]["md5"] != "0"]
        lacks_media = len(arrived) < len(media)
    return RemoteRun(run["historyLineCount"] or 0, summary, lacks_media)


def summary_of(rows: Sequence[Row]) -> Row:
    return {name: value for row in rows for name, value in row.items()}


def shortfall(held: RemoteRun | None, rows: Sequence[Row]) -> str | None:
    """In words, what is missing of a run that should have these rows."""
    if held is None:
        return "any"
    if held.rows < len(rows):
        return f"{len(rows) - held.rows} of the {len(rows)} rows"
    if held.lacks_media:
        return "the page or the table"
    if held.summary is None or held.rows > len(rows):
        return None
    wanted = summary_of(rows)
    has_all = wanted.keys() <= held.summary.keys()
    is_current = has_all and wanted.get(TOKENS) == held.summary.get(TOKENS)
    return None if is_current else "the summary"
