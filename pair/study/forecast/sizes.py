"""The size of a study's model and of its problem sets, before any job has loaded them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.core.storage.documents import read_document
from pair.errors import require
from pair.study.config.model_config import model_config
from pair.study.config.schema import Study
from pair.study.input_files import problem_files
from pair.study.kinds.data import DataJob
from pair.study.planning.durations import SetSize, declared_size
from pair.study.planning.plan import Plan
from pair.tasks.loading.columns import Columns
from pair.tasks.loading.files import read_rows
from pair.tasks.loading.locations import NAMED, local_path
from pair.tasks.sources import load_set
from pair.tasks.store import problem_kinds

# Other families lay out their weights differently, so their size is left unknown.
_FAMILIES = ("qwen3", "qwen2", "llama", "mistral")
# Loading a set decodes all of its tests, which takes minutes for LiveCodeBench.
_MOST_LOADED_BYTES = 2**26
_SAMPLED_ROWS = 200
_CHARACTERS_PER_TOKEN = 3
_TEMPLATE_TOKENS = 60


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    heads: int
    key_heads: int
    intermediate: int
    tied: bool
    head_width: int = 128
    vocabulary: int = 151_936
    family: str = "qwen3"

    @property
    def query_width(self) -> int:
        return self.heads * self.head_width

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_width

    @property
    def parameters(self) -> int:
        matrices = 2 * (self.query_width + self.key_width) + 3 * self.intermediate
        # Qwen3 normalises queries and keys; Qwen2 gives its projections a bias.
        extras = {"qwen3": 2 * self.head_width, "qwen2": self.query_width + 2 * self.key_width}
        layer = self.hidden * (matrices + 2) + extras.get(self.family, 0)
        return self.layers * layer + self.hidden * (self.vocabulary * (1 if self.tied else 2) + 1)

    @property
    def cached_numbers(self) -> int:
        """The keys and values of one token."""
        return 2 * self.layers * self.key_width

    def trainable(self, lora_rank: int | None) -> int:
        if lora_rank is None:
            return self.parameters
        sides = 7 * self.hidden + 2 * (self.query_width + self.key_width) + 3 * self.intermediate
        return self.layers * lora_rank * sides


QWEN3 = {
    "Qwen/Qwen3-0.6B": Shape(1024, 28, 16, 8, 3072, tied=True),
    "Qwen/Qwen3-1.7B": Shape(2048, 28, 16, 8, 6144, tied=True),
    "Qwen/Qwen3-4B": Shape(2560, 36, 32, 8, 9728, tied=True),
    "Qwen/Qwen3-8B": Shape(4096, 36, 32, 8, 12288, tied=False),
    "Qwen/Qwen3-14B": Shape(5120, 40, 40, 8, 17408, tied=False),
}


def study_shape(study: Study, plan: Plan) -> tuple[Shape | None, str]:
    """The shape, and where it came from or why there is none."""
    config = model_config(study.model, plan.root)
    if config is None:
        shape = QWEN3.get(study.model.name.removesuffix("-Base"))
        return shape, "a table of Qwen3 sizes" if shape else "its config.json cannot be fetched"
    shape = shape_of(config)
    return shape, "its config.json" if shape else f"it is none of {', '.join(_FAMILIES)}"


def shape_of(config: Mapping[str, Any]) -> Shape | None:
    try:
        if config["model_type"] not in _FAMILIES:
            return None
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        return Shape(
            hidden=hidden,
            layers=config["num_hidden_layers"],
            heads=heads,
            key_heads=config.get("num_key_value_heads") or heads,
            intermediate=config["intermediate_size"],
            tied=config.get("tie_word_embeddings", False),
            head_width=config.get("head_dim") or hidden // heads,
            vocabulary=config["vocab_size"],
            family=config["model_type"],
        )
    except (KeyError, TypeError):
        return None


def set_size(data: DataJob, enough: int | None = None) -> SetSize:
    """The problems of a `data` job. A local file is read no further than `enough` rows."""
    # `Job.section` would check the settings again, which is slow.
    problems = data.set
    declared, path = declared_size(problems), local_path(problems)
    if data.manifest.exists():
        summary = read_document(data.folder / "summary.json")
        is_code = "code" in problem_kinds(data.folder)
        kind = "code" if is_code else declared.kind
        return SetSize(summary["kept"], "counted", kind, summary["longest_prompt"])
    if path is None:
        return declared

    is_filtered = problems.source in NAMED or problems.start_date or problems.end_date
    is_small = local_bytes(problems) <= _MOST_LOADED_BYTES
    if is_small and (is_filtered or path.is_dir()):
        sample = load_set(problems).problems[: problems.limit]
        count = len(sample)
    elif path.is_dir():
        return declared
    else:
        most = min(filter(None, (problems.limit, enough)), default=None)
        count, sample = _count_rows(path, problems, most)
    require(count > 0, f"{path} holds no problems")
    characters = max(len(each.prompt) for each in sample)
    return replace(
        declared,
        problems=count,
        origin="at most: counted in its file",
        kind="code" if sample[0].kind == "code" else declared.kind,
        longest_prompt=_TEMPLATE_TOKENS + characters // _CHARACTERS_PER_TOKEN,
    )


def local_bytes(problems: ProblemSet) -> int:
    return sum(path.stat().st_size for path in (problem_files(problems) or {}).values())


def _count_rows(path: Path, problems: ProblemSet, most: int | None) -> tuple[int, list[Problem]]:
    """Only the first rows are made into problems, to learn their kind and length."""
    columns = Columns.of(problems)
    is_text = problems.kind == "text" and problems.decimal_mark == "auto"
    mark = "point" if is_text else problems.decimal_mark
    rows = islice(read_rows(path, columns.headings, columns.golds, mark), most)
    sample = [
        replace(columns.problem(row, row.number), gold="") for row in islice(rows, _SAMPLED_ROWS)
    ]
    return len(sample) + sum(1 for _ in rows), sample
