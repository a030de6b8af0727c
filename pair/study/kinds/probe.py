"""Samples the starting model briefly, and stops a study that could not learn before it trains."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from pair.backends.training.health import calls_are_failing
from pair.core.engine import Continuation, Ending, Request
from pair.core.keys import derive_key, stream
from pair.core.problems import Grade
from pair.core.settings import Grading
from pair.core.storage.documents import read_document, write_document
from pair.core.transcripts import written
from pair.errors import UserError
from pair.study.kinds._sampling import SamplingJob, nominal_tokens
from pair.study.kinds.data import training_inputs
from pair.study.planning.graph import JobGraph

log = logging.getLogger(__name__)

# Given them all, a model that solves 2% of the problems passes 99 times in 100.
RESPONSES_PER_ROUND, MOST_RESPONSES = 32, 256
# It spends no more than a run would, unless that is less than this.
LEAST_TOKENS = 15_000
# The highest share of responses that may be cut off, and one that no more rounds would bring down.
MOST_CUT, CLEARLY_CUT = 0.5, 0.75
_REGARDLESS = "to train regardless, set probe: false"


@dataclass(frozen=True, kw_only=True)
class ProbeJob(SamplingJob):
    grading: Grading
    budget_tokens: int
    budget_is_in_steps: bool
    cap_is_chosen: bool
    """Whether the user set `generation.max_tokens`, and so accepts that responses are cut off."""

    def run(self) -> None:
        from pair.analysis.evaluation.responses import respond
        from pair.backends.engines.factory import make_engine
        from pair.backends.engines.turns import with_tools
        from pair.backends.models.loading import load_tokenizer
        from pair.backends.models.responses import ResponseReader
        from pair.tasks.grading import make_grader
        from pair.tasks.store import load_prompts

        generation, model = self.generation, self.starting_model
        pool = load_prompts(self.inputs["data"])
        order = cycle(stream("probe").permutation(len(pool)))
        engine = make_engine(model, generation, self.compute, self.prompt_room(pool))
        engine = with_tools(engine, self.load_environment(), generation.max_tokens)
        read = ResponseReader(load_tokenizer(model))

        grades: list[Grade] = []
        sampled: list[Continuation] = []
        cut = tokens = 0
        with closing(make_grader(self.grading, lambda: (0, 0.0))) as grader:
            for start in range(0, MOST_RESPONSES, RESPONSES_PER_ROUND):
                prompts = [pool[index] for index in islice(order, RESPONSES_PER_ROUND)]
                requests = [
                    Request(
                        derive_key("probe", number),
                        prompt.tokens,
                        generation.max_tokens,
                        wants_logprobs=False,
                        problem=prompt.problem,
                    )
                    for number, prompt in enumerate(prompts, start)
                ]
                responses, texts = respond(engine, read, requests)
                sampled += responses
                grades += grader.grade([prompt.problem for prompt in prompts], texts)
                cut += sum(each.ending != Ending.EOS for each in responses)
                tokens += sum(len(written(each.tokens)) for each in responses)

                unwanted = 0 if self.cap_is_chosen else cut / len(grades)
                differ = len({grade.reward for grade in grades}) > 1
                is_clear = unwanted > CLEARLY_CUT or (differ and unwanted <= MOST_CUT)
                if is_clear or tokens >= max(self.budget_tokens, LEAST_TOKENS):
                    break

        cut_off = (
            f"{cut} of {len(grades)} responses of the starting model were cut off at "
            f"{generation.max_tokens} tokens"
        )
        if unwanted > MOST_CUT:
            raise UserError(
                f"{cut_off}, the default cap; raise generation.max_tokens, or set it to "
                f"{generation.max_tokens} to keep that cap"
            )
        has_tools = self.environment and any(prompt.problem.tools for prompt in pool)
        tool_fault = _tool_fault(sampled) if has_tools else None
        if not differ:
            source = read_document(self.inputs["data"] / "summary.json")["source"]
            remedy = f"{cut_off}, so raise generation.max_tokens" if cut > len(grades) / 2 else None
            remedy = remedy or tool_fault
            if not remedy and len(grades) < MOST_RESPONSES:
                key = "budget_steps" if self.budget_is_in_steps else "budget_tokens"
                remedy = f"{self._remedy(grades)}; a rare reward needs a larger training.{key}"
            raise UserError(
                f"the study cannot learn: all {len(grades)} responses that were tried on {source} "
                f"got the reward {grades[0].reward:g}; {remedy or self._remedy(grades)}; "
                f"{_REGARDLESS}"
            )
        if tool_fault:
            log.warning("in the starting model's %d responses, %s", len(grades), tool_fault)
        correct = sum(grade.status == "correct" for grade in grades)
        found = {"responses": len(grades), "correct": correct, "truncated": cut, "tokens": tokens}
        write_document(self.folder / "probe.json", found)
        log.info("the starting model can learn: %s", found)

    def _remedy(self, grades: list[Grade]) -> str:
        statuses = [grade.status for grade in grades]
        opening = ""
        if self.grading.own_rewards():
            opening = f"check grading.{'reward' if self.grading.reward else 'rewards'}, or "
        elif not self.grading.uses_builtin():
            opening = "check the environment's get_reward, or "
        if statuses.count("correct") == len(grades):
            return f"{opening}choose harder problems with data.train"
        if statuses.count("no_answer") > len(grades) / 2:
            return (
                f"{statuses.count('no_answer')} gave no answer in the form that the grader reads, "
                "so choose a model.name that follows instructions, or grade with your own "
                "grading.reward"
            )
        return f"{opening}choose easier problems with data.train, or a stronger model.name"


def _tool_fault(responses: Sequence[Continuation]) -> str | None:
    calls = sum(each.tool_calls for each in responses)
    errors = sum(each.tool_errors for each in responses)
    if not calls:
        return (
            "none called a tool, so ask for the tools in the prompts, or choose a model.name that "
            "was trained to call tools"
        )
    if not calls_are_failing(calls, errors):
        return None
    messages = (message for each in responses if each.episode for message in each.episode.messages)
    results = Counter(each["content"] for each in messages if each["role"] == "tool")
    usual = "".join(f", most often with {text:.200}" for text, _ in results.most_common(1))
    return " ".join(f"{errors} of {calls} tool calls failed{usual}".split())


def plan_probe(graph: JobGraph) -> Path:
    study = graph.study
    job = ProbeJob(
        title="of the starting model",
        inputs=training_inputs(graph),
        generation=study.generation,
        environment=study.environment or None,
        grading=study.grading,
        budget_tokens=int(nominal_tokens(study.training, study)),
        budget_is_in_steps=bool(study.training.budget_steps),
        cap_is_chosen="generation.max_tokens" not in study.unset,
    )
    return graph.add(job)
