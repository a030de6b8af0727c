"""What a reader needs to run the study again: the commands, and where its problems come from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pair import __version__
from pair.analysis.report.results import Results
from pair.core.settings import ProblemSet
from pair.core.storage.documents import read_document
from pair.tasks.loading.locations import hub_set, is_generated, local_path

# From results/<study>/report/ to the study's folder.
TO_THE_STUDY = "../../../"


@dataclass(frozen=True)
class Source:
    role: str
    name: str
    link: str | None
    is_local: bool = False


def sources(results: Results) -> Iterator[Source]:
    study = results.study
    sets = {"Training": study["data"]["train"]}
    sets |= {f"Benchmark {name}": each for name, each in study["data"]["benchmarks"].items()}
    if study["search"]["learning_rates"]:
        sets["Search"] = study["search"]["problems"]
    if results.audit and study["audit"]["problems"]:
        sets["Audit"] = study["audit"]["problems"]
    # A set's pin, or its main branch, may have moved since the study read it.
    read = (read_document(each / "summary.json") for each in results.provenance.problems.values())
    commits = {each.get("source"): each.get("commit") for each in read}
    for role, stored in sets.items():
        keys = ("source", "path", "revision")
        problems = ProblemSet(**{key: stored[key] for key in keys})
        if is_generated(problems):
            yield Source(role, f"{problems.source}, which the software generates", None)
        elif path := local_path(problems):
            yield Source(role, str(path), _link(path), is_local=True)
        else:
            found = hub_set(problems)
            revision = problems.revision or commits.get(problems.source) or found.revision or "main"
            link = f"https://huggingface.co/datasets/{found.repository}/tree/"
            yield Source(role, found.repository, link + quote(revision, safe=""))


def _link(path: Path) -> str:
    return path.as_uri() if path.is_absolute() else TO_THE_STUDY + quote(path.as_posix())


def commands(results: Results) -> list[str]:
    """For a checkout of PAIR that holds `study.yaml`. pip refuses one of another version."""
    pins = results.provenance.requirements.get(__version__, [])
    # For most models, only TRL knows how a tool call is written.
    install = 'pip install ".[trl]"' if results.has_tools else "pip install ."
    return [
        " ".join([install, f"pair-rlvr=={__version__}", *pins]),
        "pair init my-study && cp study.yaml my-study && cd my-study",
        "snakemake --cores 2 --configfile study.yaml",
    ]
