"""What a study's due jobs will fetch from the hub."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pair.backends.models.fetching import is_model_file
from pair.core.storage.hub import Repository, retries_in_our_log
from pair.errors import UserError
from pair.study.input_files import local_folder
from pair.study.kinds.embed import EmbedJob
from pair.study.kinds.model import ModelJob
from pair.study.kinds.overlap import SetJob
from pair.study.planning.plan import Plan
from pair.tasks.loading.locations import hub_set, is_generated, local_path


def downloads(plan: Plan) -> list[tuple[str, int | UserError]]:
    """For each repository, the most bytes that the cache lacks, or why that is unknown."""
    wanted: dict[Repository, list[Callable[[str], bool]]] = {}
    for repository, is_wanted in _wanted(plan):
        wanted.setdefault(repository, []).append(is_wanted)

    def size(repository: Repository) -> int | UserError:
        try:
            return repository.bytes_to_fetch(
                lambda name: any(is_wanted(name) for is_wanted in wanted[repository])
            )
        except UserError as error:
            return error

    with retries_in_our_log(), ThreadPoolExecutor(len(wanted) or 1) as threads:
        sizes = zip(wanted, threads.map(size, wanted), strict=True)
        return [(repository.name, found) for repository, found in sizes if found]


def _wanted(plan: Plan) -> Iterator[tuple[Repository, Callable[[str], bool]]]:
    for job in (plan.jobs[folder] for folder in plan.due):
        if job.reused_from:
            continue
        if isinstance(job, ModelJob) and not local_folder(job.model):
            yield Repository("model", job.model.name, job.model.revision, "it"), is_model_file
        elif isinstance(job, EmbedJob) and not Path(job.embedder).is_dir():
            yield Repository("model", job.embedder, None, "it"), is_model_file
        elif isinstance(job, SetJob) and not (is_generated(job.set) or local_path(job.set)):
            found = hub_set(job.set)
            yield Repository("dataset", found.repository, found.revision, "it"), found.may_read
