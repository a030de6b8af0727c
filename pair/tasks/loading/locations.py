"""Where a `source` lies, on the hub or on disk, and the files of its split."""

import json
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from pair.core.settings import ProblemSet
from pair.core.storage.hub import Repository
from pair.errors import UserError, require
from pair.tasks.loading.files import SUFFIXES

CHAINS = "chains/"
DEFAULT_CHAIN_COUNT = 256
GYM = "reasoning_gym/"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FILE_ENDING = re.compile(r"\.((nd)?jsonl?|[ct]sv|parquet|arrow|gz)$", re.IGNORECASE)
DATA_ENDINGS = tuple(suffix + packed for suffix in SUFFIXES for packed in ("", ".gz"))
LAYOUT_FILES = re.compile(r"README\.md|dataset_(dict|infos)\.json|([^/]+/)?state\.json")
"""These say which files belong to a subset and a split."""
RELEASE_ROWS = {1: 400, 2: 511, 3: 612, 4: 713, 5: 880, 6: 1055}
"""LiveCodeBench. Each release adds one file to those before it."""
MBPP_IDS = {
    "prompt": range(1, 11),
    "test": range(11, 511),
    "validation": range(511, 601),
    "train": range(601, 975),
}


@dataclass(frozen=True)
class HubSet:
    repository: str
    split: str | None = None
    rows: int | None = None
    subset: str | None = None
    revision: str | None = None
    files: tuple[str, ...] = ()
    """Patterns for the files to fetch and read. With none, the repository's card says which."""

    def may_read(self, name: str) -> bool:
        if self.files:
            return any(fnmatch(name, pattern) for pattern in self.files)
        return name.endswith(DATA_ENDINGS)


NAMED = {
    "math500": HubSet(
        "HuggingFaceH4/MATH-500", "test", 500, revision="6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be"
    ),
    "aime24": HubSet(
        "HuggingFaceH4/aime_2024", "train", 30, revision="2fe88a2f1091d5048c0f36abc874fb997b3dd99a"
    ),
    "aime25": HubSet(
        "math-ai/aime25", "test", 30, revision="563bb8404243c5f09de6ec262f2db674fe5bce9b"
    ),
    "amc23": HubSet(
        "math-ai/amc23", "test", 40, revision="80815d37005feb82cd7f8fbc6901d5d3eff43057"
    ),
    "olympiadbench": HubSet(
        "Hothan/OlympiadBench",
        rows=674,
        revision="91184b52131e7fc9455fef848035173aea8cc01a",
        files=("OlympiadBench/OE_TO_maths_en_COMP/*.parquet",),
    ),
    "minerva": HubSet(
        "math-ai/minervamath", "test", 272, revision="ee46ddc498933b1977577953250ca5c66be64f96"
    ),
    "gsm8k": HubSet(
        "openai/gsm8k", "test", 1319, "main", "740312add88f781978c0658806c59bc2815b9866"
    ),
    "math_train": HubSet(
        "DigitalLearningGmbH/MATH-lighteval",
        "train",
        7500,
        revision="0530c78699ea5e8eb5530600900e1f328b48acad",
    ),
    "dapo_math_17k": HubSet(
        "BytedTsinghua-SIA/DAPO-Math-17k",
        "train",
        1_791_700,
        revision="65877096c24ffa7abc4e4fa5edb95cf3413a5674",
    ),
    "livecodebench": HubSet(
        "livecodebench/code_generation_lite", revision="0fe84c3912ea0c4d4a78037083943e8f0c4dd505"
    ),
    "humaneval": HubSet(
        "openai/openai_humaneval", "test", 164, revision="7dce6050a7d6d172f3cc5c32aa97f52fa1a2e544"
    ),
    "mbpp": HubSet(
        "google-research-datasets/mbpp",
        "test",
        500,
        "full",
        "4bb6404fdc6cacfda99d4ac4205087b89d32030c",
    ),
    "humanevalplus": HubSet(
        "evalplus/humanevalplus", "test", 164, revision="d32357cf319e50e9c8d8dab5ea876c72b0fd321b"
    ),
    "mbppplus": HubSet(
        "evalplus/mbppplus", "test", 378, revision="b2d74c91837c3f2a20c1299ae98133cbe7cfa077"
    ),
}


def is_chains(problems: ProblemSet) -> bool:
    return problems.source.startswith(CHAINS) and not FILE_ENDING.search(problems.source)


def is_gym(problems: ProblemSet) -> bool:
    source = problems.source
    return source.startswith(GYM) and not FILE_ENDING.search(source) and not Path(source).exists()


def is_generated(problems: ProblemSet) -> bool:
    return is_chains(problems) or is_gym(problems)


def local_path(problems: ProblemSet) -> Path | None:
    """The file or folder to read, which may be missing. None for a generated set or the hub."""
    source = problems.source
    if source in NAMED:
        return Path(problems.path).expanduser() if problems.path else None
    path = Path(source).expanduser()
    on_hub = HUB_ID.fullmatch(source) and not FILE_ENDING.search(source) and not path.exists()
    return None if on_hub or is_generated(problems) else path


def hub_set(problems: ProblemSet) -> HubSet:
    """What to fetch. The expected number of rows holds only for a named set as it is pinned."""
    pinned = NAMED.get(problems.source) or HubSet(problems.source)
    split, subset = problems.split or pinned.split, problems.subset or pinned.subset
    revision = problems.revision or pinned.revision
    rows, files = pinned.rows, pinned.files
    if problems.source == "livecodebench":
        release = problems.release or max(RELEASE_ROWS)
        rows = RELEASE_ROWS[release]
        files = ("test.jsonl", *(f"test{number}.jsonl" for number in range(2, release + 1)))
    if (split, subset, revision) != (pinned.split, pinned.subset, pinned.revision):
        rows = None
    return HubSet(pinned.repository, split, rows, subset, revision, files)


def is_saved(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def splits_of(folder: Path, subset: str | None = None) -> dict[str, list[Path]]:
    """The folder is one that `save_to_disk` wrote, or is laid out as on the hub."""
    saved = is_saved(folder)
    require(not (saved and subset), f"{folder} has no subsets")
    try:
        if (folder / "dataset_dict.json").is_file():
            names = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
            return {name: _saved_files(folder / name) for name in names}
        if saved:
            return {folder.name: _saved_files(folder)}
        return _splits_by_card(folder, subset)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{folder} cannot be read as a data set: {cause}") from error


def _splits_by_card(folder: Path, subset: str | None) -> dict[str, list[Path]]:
    from datasets import get_dataset_config_names, load_dataset_builder

    try:
        files = load_dataset_builder(str(folder.absolute()), subset).config.data_files
    except ValueError:
        subsets = get_dataset_config_names(str(folder.absolute()))
        is_unsettled = subset not in subsets and (bool(subset) or len(subsets) > 1)
        require(not is_unsettled, f"{folder}: set subset to one of {', '.join(subsets)}")
        raise
    return {str(name): [Path(path) for path in paths] for name, paths in files.items()}


def split_files(folder: Path, wanted: HubSet, name: str) -> list[Path]:
    if wanted.files:
        present = sorted(path for path in folder.rglob("*") if path.is_file())
        files = []
        for pattern in wanted.files:
            found = [path for path in present if fnmatch(str(path.relative_to(folder)), pattern)]
            require(bool(found), f"{name} has no file {pattern}")
            files += found
        return files
    splits = splits_of(folder, wanted.subset)
    if wanted.split is None and len(splits) == 1:
        return next(iter(splits.values()))
    require(wanted.split in splits, f"{name}: set split to one of {', '.join(splits)}")
    return splits[str(wanted.split)]


def download(wanted: HubSet, name: str) -> tuple[list[Path], str]:
    """The files of one split of one subset, and their commit. No script is ever fetched."""
    subject = name if name == wanted.repository else f"{name} ({wanted.repository})"
    repository = Repository("dataset", wanted.repository, wanted.revision, subject)
    layout = [] if wanted.files else list(filter(LAYOUT_FILES.fullmatch, repository.sizes))
    # `datasets` chooses files by the card and by their names, so empty ones can stand for them.
    with TemporaryDirectory() as scratch:
        outline = Path(scratch).resolve() / "set"
        outline.mkdir()
        for file in filter(wanted.may_read, repository.sizes):
            (outline / file).parent.mkdir(parents=True, exist_ok=True)
            (outline / file).touch()
        for file, fetched in zip(layout, repository.fetch(layout), strict=True):
            shutil.copyfile(fetched, outline / file)
        listed = {outline / file: file for file in repository.sizes}
        try:
            chosen = split_files(outline, wanted, name)
            for path in chosen:
                require(path in listed, f"{name} names the file {path}, which it does not hold")
        except UserError as error:
            raise UserError(str(error).replace(str(outline), name)) from error
    return repository.fetch([listed[path] for path in chosen]), repository.commit


def _saved_files(folder: Path) -> list[Path]:
    state = json.loads((folder / "state.json").read_bytes())
    return [folder / each["filename"] for each in state["_data_files"]]
