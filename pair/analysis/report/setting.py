"""The study in words: its model, task and arms, and the limits of what it shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from pair.analysis.pages import counted, listed
from pair.analysis.report.results import ArmResults, Results
from pair.analysis.report.tables import ARM, arm_row
from pair.analysis.statistics import MIN_SEEDS
from pair.analysis.tables import Column, Table
from pair.core.settings import BUILTIN_MODELS, ENVIRONMENT_REWARD
from pair.methods.descriptions import batch_in_words

CHAINS = "chains of arithmetic modulo 10, a synthetic task that comes with the software"
TWO_DIGIT_CHAINS = CHAINS.replace("modulo 10", "modulo 100")
LOOKUPS = CHAINS.replace("modulo 10", "modulo 10 whose steps are read with a tool")
SOURCES = {
    "chains/train": CHAINS,
    "chains/validation": CHAINS,
    "chains/test": "held-out chains of 3 to 8 steps",
    "chains/test_long": "held-out chains of 9 or 10 steps, longer than any in RL training",
    "chains/two_digit/train": TWO_DIGIT_CHAINS,
    "chains/two_digit/validation": TWO_DIGIT_CHAINS,
    "chains/two_digit/test": "held-out two-digit chains of 5 steps",
    "chains/lookup/train": LOOKUPS,
    "chains/lookup/validation": LOOKUPS,
    "chains/lookup/test": "held-out chains of 3 to 5 steps, which are read with a tool",
}
KINDS = {
    "math": "problems whose final answer is checked",
    "code": "programming problems, checked by running their tests",
    "text": "problems that the study's own reward grades",
    "gym": "generated reasoning problems, graded by their own scorer",
}
SMALL_MODEL, FEW_STEPS = 1e9, 20


def facts(results: Results) -> dict[str, str]:
    study = results.study
    train, evaluation = study["data"]["train"], study["evaluation"]
    size = f"Up to {train['limit']:,} problems" if train["limit"] else "Problems"
    about = SOURCES.get(train["source"]) or KINDS.get(train["kind"])
    budget = study["training"][f"budget_{results.budget_unit}"]
    unit = "generated tokens" if results.budget_unit == "tokens" else "training steps"
    observed = ", with what its tools return" * results.has_tools
    return {
        "Model": model_line(results),
        "Untrained": "The model as it was before RL. Its scores differ by seed only because its "
        "responses are sampled.",
        "Task": f"{size} from {train['source']}{f': {about}' if about else ''}.",
        **({"Tools": _tools_line(study["environment"])} if results.has_tools else {}),
        "Reward": _reward_line(study["grading"]),
        "Benchmarks": "; ".join(_benchmark(results, name) for name in results.benchmarks) + ".",
        "Budget": f"{budget:,} {unit} for each run. A response may have up to "
        f"{study['generation']['max_tokens']:,} tokens{observed}.",
        "Runs": f"Each arm was trained with {_seeds(results)}. A seed fixes "
        "the order of the prompts and the random draws.",
        "Accuracy": "The share of correct responses, averaged over the benchmarks. Responses per "
        f"problem: {_samples_per_problem(results)}, at temperature {evaluation['temperature']:g}. "
        "A point is one percentage point of accuracy.",
    }


def _seeds(results: Results) -> str:
    first, most = len(results.study["seeds"]), len(results.seeds)
    return f"{first} to {most} seeds" if most > first else counted(first, "seed")


def model_line(results: Results) -> str:
    study, count = results.study, results.provenance.parameters
    name, rank = study["model"]["name"], study["training"]["lora_rank"]
    text = (
        "The built-in transformer, pretrained to imitate an error-prone solver"
        if name in BUILTIN_MODELS
        else name
    )
    if count:
        size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{round(count / 1e6, 1):g}M"
        text += f", with {size if count >= 1e5 else format(count, ',')} parameters"
    trained = f"LoRA adapters of rank {rank}" if rank else "All its weights"
    return f"{text}. {trained} are trained."


def _tools_line(environment: Mapping[str, Any]) -> str:
    methods = [f"the methods of {environment['factory']}"] if environment["factory"] else []
    return (
        f"The model may call {listed([*environment['tools'], *methods])}, in up to "
        f"{counted(environment['max_turns'], 'turn')} of a response."
    )


def _reward_line(grading: Mapping[str, Any]) -> str:
    if grading["reward"]:
        return f"The study's own function, {grading['reward']}."
    if rewards := grading["rewards"]:
        names = {ENVIRONMENT_REWARD: "the environment's get_reward"}
        terms = [
            f"{each['weight']:g} × {names.get(each['function'], each['function'])}"
            for each in rewards.values()
        ]
        if terms == [f"1 × {names[ENVIRONMENT_REWARD]}"]:
            return "What the environment's get_reward gives."
        return f"The sum of {listed(terms)}."
    return "The built-in grader's score, which is 1 for a correct response."


def _samples_per_problem(results: Results) -> str:
    counts = {name: results.any_metrics[name].samples for name in results.benchmarks}
    if len(set(counts.values())) == 1:
        return str(counts[results.benchmarks[0]])
    return ", ".join(f"{count} on {name}" for name, count in counts.items())


def _benchmark(results: Results, name: str) -> str:
    source = results.study["data"]["benchmarks"][name]["source"]
    metrics = results.any_metrics[name]
    about = SOURCES.get(source) or f"{KINDS.get(metrics.kind, 'problems')}, from {source}"
    return f"{name} has {len(metrics.correct_P):,} {about}"


def arms_table(results: Results) -> Table:
    columns = [Column("description", "What it does"), Column("settings", "Settings")]
    rows = [
        arm_row(arm, [arm.description, settings_line(arm)], is_reference=name == results.reference)
        for name, arm in results.arms.items()
    ]
    return Table(ARM, columns, rows)


def settings_line(arm: ArmResults) -> str:
    origin = " (by search)" if arm.search else ""
    if arm.learning_rate_from:
        origin = f" (from {'the search of ' * bool(arm.search)}{arm.learning_rate_from})"
    rate = arm.learning_rate and f"{arm.learning_rate:g}{origin}"
    shown = ({} if rate is None else {"learning_rate": rate}) | arm.changes
    settings = (f"{key}: {'null' if value is None else value}" for key, value in shown.items())
    return ", ".join([batch_in_words(arm.batch), *settings])


def limits(results: Results) -> Iterator[str]:
    study, parameters = results.study, results.provenance.parameters
    finals = [run.final for arm in results.arms.values() for run in arm.runs]
    yield "The findings hold for this model, these problems and this budget. " + (
        "A saving in tokens counts neither tool calls nor what they return."
        if results.has_tools
        else "Every rollout is a single turn, with no tool use."
    )
    if parameters and parameters < SMALL_MODEL:
        yield "The model is small. Methods may rank differently on a larger one."
    if study["data"]["train"]["source"].startswith("chains/"):
        yield "The task is synthetic, and its responses are far shorter than real reasoning."
    seeds = _seeds(results)
    if len(results.seeds) < MIN_SEEDS:
        yield f"With {seeds}, no difference between arms can be confirmed."
    else:
        yield (
            f"With {seeds}, small differences go undetected. One that is not shown may still be "
            "real."
        )
    if not any(arm.search for arm in results.arms.values()):
        yield "No learning rate was tuned, so an arm may lose because its rate does not suit it."
    elif study["search"]["budget_share"] < 1:
        yield "The search's trials were shorter than the runs, which may do best at another rate."
    if heirs := [name for name, arm in results.arms.items() if arm.learning_rate_from]:
        yield f"{listed(heirs)} took another arm's learning rate, which may not be the best one."
    if results.budget_unit == "steps":
        yield "The arms took equal steps, so they did not spend equal compute."
    else:
        tokens = [each.generated_tokens for each in finals]
        yield (
            f"The runs generated {min(tokens):,} to {max(tokens):,} tokens, since the last step "
            "overshoots the budget. Their FLOPs and time may differ by more."
        )
    if (steps := min(each.step for each in finals)) < FEW_STEPS:
        yield f"The shortest run took only {counted(steps, 'step')}, which is early in training."
    for names in _identical_arms(results):
        yield (
            f"{listed(names)} scored alike on every problem and seed, so they are not separate "
            "evidence. That happens when what sets their methods apart never acts."
        )
    yield (
        "Published methods are reimplemented here. Each one's docstring lists where it departs "
        "from its paper, and what had to be guessed."
    )


def _identical_arms(results: Results) -> list[list[str]]:
    by_outcome: dict[object, list[str]] = {}
    for name, arm in results.arms.items():
        outcome = tuple(
            (run.final.generated_tokens, run.final.metrics[benchmark].correct_P.tobytes())
            for run in arm.runs
            for benchmark in results.benchmarks
        )
        by_outcome.setdefault(outcome, []).append(name)
    return [names for names in by_outcome.values() if len(names) > 1]
