"""Puts the figures of a log, and its responses, into words for a terminal."""

from collections.abc import Mapping, Sequence
from math import isclose
from textwrap import fill, indent
from typing import Any

SOURCES = {
    "run": "a run of PAIR",
    "trl": "TRL's logged completions",
    "verl": "verl's rollout dump",
    "table": "a table",
}
METHODS = """\
These methods address flat groups:
  vip, knapsack, coba      give fewer rollouts to prompts that they expect to be flat
  hora, vigor              sample a few rollouts first, and then choose where to add more
  reinforce_ada            samples a prompt in rounds, until its group is mixed
  greso                    skips prompts whose earlier groups were flat
  arrol                    prunes partial rollouts, to balance right and wrong ones
  pair with budget: batch  finishes fewer of the rollouts whose outcome it can predict
  pair_plus, spo           need no groups: they take one rollout for each prompt
dapo leaves flat groups out of the update, but still pays to generate them."""
FLAT = (
    "A group is flat when its rewards are all the same, and GRPO or RLOO then gives it no "
    "advantage."
)
NO_FORECAST = (
    "This is no forecast of savings. A method must spend something to find the flat groups, and "
    "it will miss some. Only training can show what a method gains on your model."
)


def describe(figures: Mapping[str, Any]) -> str:
    unit, size = figures["length_unit"], figures["group_size"]
    rows = (
        ("Accuracy", "accuracy", ".3f"),
        ("Mean reward", "mean_reward", ".3f"),
        (f"Mean length, in {unit}", "mean_length", ",.0f"),
        (f"Groups of {size} whose rewards differ", "mixed_groups", ".3f"),
        (f"Share of {unit} in the other groups of {size}", "flat_share_at_group_size", ".3f"),
        ("Share of the reward's variance between prompts", "prompt_share", ".3f"),
        ("Length's standard deviation in a group, over its mean", "length_spread", ".3f"),
    )
    parts = [
        f"Read {figures['rollouts']:,} rollouts in {figures['groups']:,} groups from "
        f"{SOURCES[figures['source']]}.",
        "\n".join(
            f"{label:<55}{'cannot tell' if figures[key] is None else format(figures[key], style)}"
            for label, key, style in rows
        ),
        _wrapped(_spending(figures)),
    ]
    if figures["flat_groups"] or figures["flat_share_at_group_size"]:
        parts += [METHODS, _wrapped(NO_FORECAST)]
    return harmless("\n\n".join([*parts, *map(_wrapped, figures["notes"])]))


def _spending(figures: Mapping[str, Any]) -> str:
    """The same share as in the table, if that has one."""
    unit, size = figures["length_unit"], figures["group_size"]
    resized, logged = figures["flat_share_at_group_size"], figures["flat_share"]
    if resized is not None and not (
        figures["logged_group_size"] == size and isclose(resized, logged)
    ):
        return (
            f"With groups of {size}, {resized:.1%} of the {unit} would go to groups that teach "
            f"nothing. {FLAT} The log's own groups have {figures['logged_group_size']:.0f} "
            "rollouts on average."
        )
    if logged is None:
        return f"The log cannot tell how many {unit} went to groups that taught nothing."
    return (
        f"{figures['flat_length']:,} of {figures['total_length']:,} {unit} "
        f"({logged:.1%}) went to groups that taught nothing. {FLAT} Of the groups "
        f"as logged, with {figures['logged_group_size']:.0f} rollouts on average, "
        f"{figures['flat_groups']:,} were flat."
    )


def _wrapped(text: str) -> str:
    return fill(text, 92, break_on_hyphens=False)


def show(responses: Sequence[Mapping[str, Any]]) -> str:
    blocks = []
    for each in responses:
        step = "" if each["step"] is None else f"Step {each['step']}. "
        reward = "No reward." if each["reward"] is None else f"Reward {each['reward']:g}."
        # The margin stops a response from being mistaken for the command's own output.
        prompt, response = (
            indent(harmless(each[key]), "  | ", lambda line: True) for key in ("prompt", "response")
        )
        blocks.append(f"{harmless(step)}{reward}\nPrompt:\n{prompt}\nResponse:\n{response}")
    return "\n\n".join(blocks) or "The log holds no responses."


def harmless(text: str) -> str:
    """Escape every character that a terminal might treat as a control code."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text
    )
