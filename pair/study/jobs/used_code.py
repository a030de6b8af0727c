"""Which of the package's files decide a job's result. A change to one of them outdates it."""

from pair.core.storage.documents import MANIFEST
from pair.methods.registry import METHODS, method_class
from pair.study.jobs.job import BEGUN_WITH, Job
from pair.study.jobs.source import Source, imported_names

# These keep the books and decide no result. The values of settings count apart.
_BOOKKEEPING = (
    *("pair.study.jobs", "pair.study.planning", "pair.study.tracking"),
    *("pair.core.sections", "pair.core.storage", "pair.core.usercode"),
    *("pair.errors", "pair.methods.registry"),
)
_GRADERS = {
    "chain": "pair.tasks.chains",
    "math": "pair.tasks.maths",
    "code": "pair.tasks.code",
    "gym": "pair.tasks.gym",
}
_TEMPLATES = "pair/analysis/templates/"


def used_code(job: Job, source: Source) -> dict[str, str | None]:
    """Each file with the hash of its syntax tree."""
    untaken = _untaken_branches(job)

    def follows(importer: str, imported: str) -> bool:
        if imported.startswith("pair.study.config"):
            return imported == "pair.study.config.schema"
        return imported != "pair" and not imported.startswith(
            (*_BOOKKEEPING, *untaken.get(importer, ()))
        )

    modules = [f"pair.study.steps.{job.kind}"]
    if (method := job.settings.get("method")) in METHODS:
        modules.append(method_class(method).__module__)
    for text in job.settings["user_code"].values():
        modules += [name for name in imported_names(text) if follows("", name)]
    files = source.reached(modules, follows)
    if job.kind in ("audit", "report"):
        files += [file for file in source.files if file.startswith(_TEMPLATES)]
    meanings = {file: source.meaning(file) for file in files}
    if (job.folder / BEGUN_WITH).exists():
        earlier = Source(job.folder / BEGUN_WITH / "pair")
        meanings |= {file: earlier.meaning(file) for file in earlier.changed(meanings)}
    return meanings


def _untaken_branches(job: Job) -> dict[str, list[str]]:
    """For each module that chooses among others, those that it does not choose for this job."""
    settings = job.settings
    # The data step only checks that the sandbox starts, and that each problem can be graded.
    untaken = {"pair.study.steps.data": ["pair.tasks.code.sandbox", "pair.tasks.grading"]}
    if "generation" in settings:
        other = "transformers" if settings["generation"]["engine"] == "vllm" else "vllm"
        untaken["pair.backends.engines.factory"] = [f"pair.backends.engines.{other}"]
    if "grading" in settings:
        from pair.tasks.store import problem_kinds

        sets = [folder for folder in job.inputs.values() if folder.parent.name == "data"]
        kinds = {
            kind
            for folder in sets
            for kind in (problem_kinds(folder) if (folder / MANIFEST).exists() else _GRADERS)
        }
        graders = [package for kind, package in _GRADERS.items() if kind not in kinds]
        grading = settings["grading"]
        own = [] if grading["reward"] or grading["rewards"] else ["pair.tasks.reward"]
        if grading["maths_checker"] != "math-verify":
            graders.append("pair.tasks.maths.math_verify")
        untaken["pair.tasks.grading"] = graders + own
    if "set" in settings:
        files = settings.get("files")
        is_chains = files is None and settings["set"]["source"].startswith("chains/")
        untaken["pair.tasks.sources"] = ["pair.tasks.loading" if is_chains else "pair.tasks.chains"]
        if files is not None or not settings["set"]["source"].startswith("reasoning_gym/"):
            untaken["pair.tasks.sources"].append("pair.tasks.gym")
    return untaken
