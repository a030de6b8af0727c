"""A user's tools and environments behind a real chat template, with a scripted model."""

import asyncio
import signal
import sqlite3
import threading
from copy import deepcopy

import pytest
from support.tools import ScriptedTurns, byte_tokenizer, call

from pair.backends.engines.turns import ToolEngine
from pair.core.engine import Ending, Request
from pair.core.problems import Problem
from pair.core.settings import EnvironmentSettings
from pair.core.transcripts import token_ids
from pair.errors import UserError
from pair.tasks.tools.chat import ToolChat, prepare_for_tools
from pair.tasks.tools.environment import ToolEnvironment
from pair.tasks.tools.toolset import Toolset

ASKED = {"role": "user", "content": "Go."}


def divide(a: int, b: int):
    """Divide.

    Args:
        a: The dividend.
        b: The divisor.
    """
    return a / b


def tool(function):
    function.__doc__ = "A tool."
    return function


@pytest.fixture(scope="module")
def tokenizer():
    return prepare_for_tools(byte_tokenizer())


def engine_for(tokenizer, turns, tools=(divide,), factory=None, cap=1000, **settings):
    def prompt(problem, text=""):
        chat = [ASKED | {"content": "Go." + text}]
        rendered = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return tuple(tokenizer.encode(rendered))

    def reply(text, key):
        script = turns(key) if callable(turns) else turns
        return script[text.count("<|im_start|>assistant") - 1]

    chat = ToolChat(tokenizer, [tokenizer.eos_token_id])
    environment = ToolEnvironment(
        Toolset(tools, factory), chat, EnvironmentSettings(**settings), lambda p: p.columns, prompt
    )
    engine = ToolEngine(ScriptedTurns(tokenizer, reply), environment, cap)

    def run(count=1, **columns):
        engine.release()
        problem = Problem("first", "Go.", "", "text", columns=columns)
        return engine.extend(
            [Request(key, prompt(problem), cap, problem=problem) for key in range(count)]
        )

    run.batches = engine.inner.batches
    return run


def results(continuation):
    return [each["content"] for each in continuation.episode.messages if each["role"] == "tool"]


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3_instruct_2507"])
def test_a_rollouts_tokens_are_those_of_the_template_on_its_messages(template):
    tokenizer = prepare_for_tools(byte_tokenizer(template))
    turns = [call("divide", a=6, b=3) + "\n" + call("divide", a=1, b=4), call("divide", a=8, b=2)]
    (found,) = engine_for(tokenizer, [*turns, "It is 4."])()
    assert results(found) == ["2.0", "0.25", "4.0"]
    assert (found.ending, found.tool_calls, found.tool_errors) == (Ending.EOS, 3, 0)
    whole = tokenizer.apply_chat_template([ASKED, *found.episode.messages], tokenize=False)
    assert tokenizer.decode([*found.prompt, *token_ids(found.tokens)]) == whole.rstrip()
    written = tokenizer.decode([each for each in found.tokens if each >= 0])
    assert written == "<|im_end|>".join([*turns, "It is 4.", ""])


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (call("divide", a=1, b=0), "division by zero"),
        (call("divide", a=1), "missing 1 required"),
        (call("multiply", a=1), "Tool multiply not found."),
        (call("leave"), "3"),
        (call("cancel"), "https://example.org/?[hidden] failed"),
        ('<tool_call>{"name": "divide", </tool_call>', "Malformed"),
        ("<tool_call>[1, 2]</tool_call>", "Malformed"),
        ('<tool_call>{"name": 3}</tool_call>', "Malformed"),
        ('<tool_call>{"name": "divide", "arguments": [1]}</tool_call>', "must be a mapping"),
        ('<tool_call>{"name": "\\ud800"}</tool_call>', "Malformed"),
        ("<tool_call>" + "[" * 3000 + "</tool_call>", "Malformed"),
    ],
    ids=range(11),
)
def test_a_call_that_fails_is_an_observation_and_is_counted(tokenizer, turn, error):
    @tool
    def leave():
        raise SystemExit(3)

    @tool
    def cancel():
        raise asyncio.CancelledError("https://example.org/?key=letmein failed")

    (found,) = engine_for(tokenizer, [turn, "Sorry."], [divide, leave, cancel], cap=4000)()
    assert (found.ending, found.tool_calls, found.tool_errors) == (Ending.EOS, 1, 1)
    assert results(found)[0].startswith("{'error': ") and error in results(found)[0]


@pytest.mark.parametrize("size", [200, 10**7])
def test_an_observation_that_does_not_fit_ends_the_rollout_without_it(tokenizer, size):
    @tool
    def read():
        return "x" * size

    (found,) = engine_for(tokenizer, [call("read")], [read], cap=200)()
    assert (found.ending, found.tool_calls, results(found)) == (Ending.LENGTH, 1, [])
    assert min(found.tokens) >= 0


def test_calls_are_answered_for_max_turns_and_one_that_was_cut_is_no_error(tokenizer):
    (found,) = engine_for(tokenizer, [call("divide", a=1, b=1)] * 9, max_turns=2)()
    assert found.tool_calls == len(results(found)) == 2
    for cap, calls in ((20, 0), (80, 1)):
        (cut,) = engine_for(tokenizer, [call("divide", a=1, b=1) + " and" * 50], cap=cap)()
        assert (cut.ending, cut.tool_calls, cut.tool_errors) == (Ending.LENGTH, calls, 0)


class Counter:
    built = 0

    def __init__(self):
        Counter.built += 1
        # It refuses any thread but the one that opened it.
        self._database = sqlite3.connect(":memory:")
        # None of these may be copied.
        self.table, self.page, self.by_number = list(range(10**5)), "x " * 10**4, {3: 1}
        self.api_key, self.url = "letmein", "https://user:letmein@example.org"

    def reset(self, target):
        self.count, self.target = 0, target
        return f" Count to {target}."

    def add(self, step: int):
        """Add to the count.

        Args:
            step: How much.
        """
        (self.count,) = self._database.execute("select ? + ?", (self.count, step)).fetchone()
        return self.count

    async def get_reward(self):
        return self.count == self.target


@pytest.mark.parametrize("concurrency", [1, 2, 256])
def test_each_rollout_has_an_environment_of_its_own_which_is_used_again(tokenizer, concurrency):
    def turns(key):
        return [call("add", step=key), call("add", step=1), "Done."]

    Counter.built = 0
    run = engine_for(tokenizer, turns, (), Counter, concurrency=concurrency)
    for target in (2, 3):
        found = run(4, target=target, unused=1)
        assert list(map(results, found)) == [[str(key), str(key + 1)] for key in range(4)]
        assert [each.episode.reward for each in found] == [key + 1 == target for key in range(4)]
        assert f"Go. Count to {target}.<|im_end|>" in tokenizer.decode(found[0].prompt)
        assert found[3].episode.attributes == {"count": 4, "target": target}
    assert Counter.built == 4


@pytest.mark.parametrize("is_async", [False, True])
def test_the_tools_of_all_rollouts_run_at_once(tokenizer, is_async):
    barrier, arrived = threading.Barrier(64, timeout=60), []

    def meet():
        return barrier.wait()

    async def gather():
        arrived.append(1)
        while len(arrived) < 64:
            await asyncio.sleep(0.01)

    chosen = tool(gather if is_async else meet)
    found = engine_for(tokenizer, [call(chosen.__name__), "Met."], [chosen], seconds=60)(64)
    assert sum(each.tool_calls - each.tool_errors for each in found) == 64


def test_a_slow_tool_holds_up_no_other_rollout(tokenizer):
    others_are_done = threading.Event()

    @tool
    def wait():
        return others_are_done.wait(60)

    @tool
    def finish():
        others_are_done.set()

    def turns(key):
        return (
            [call("divide", a=1, b=1)] * 3 + [call("finish"), "."] if key else [call("wait"), "."]
        )

    assert results(engine_for(tokenizer, turns, [divide, wait, finish])(2)[0]) == ["True"]


def test_a_hung_tool_stops_with_its_name(tokenizer):
    never = threading.Event()

    @tool
    def hang():
        never.wait()

    with pytest.raises(
        UserError, match=r"tool hang has not returned after 0\.1 s, on problem first"
    ):
        engine_for(tokenizer, [call("hang")], [hang], seconds=0.1)()
    never.set()


def alarmed():
    signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))


def alarmed_and_caught():
    try:
        alarmed()
    except ValueError as error:
        return f"Error: {error}"


def looped():
    asyncio.get_event_loop()


@pytest.mark.parametrize("function", [alarmed, alarmed_and_caught, looped])
def test_a_tool_that_needs_the_main_thread_stops_and_names_the_setting(tokenizer, function):
    with pytest.raises(UserError, match=r"set environment\.concurrency to 1"):
        engine_for(tokenizer, [call(function.__name__), "."], [tool(function)])(8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"__init__": lambda _: 1 / 0}, "could not be built: ZeroDivisionError"),
        ({"reset": lambda _, level: None}, "reset failed on problem first: .*'level'"),
        ({"reset": lambda _: 3}, "reset returned 3"),
        ({"get_reward": lambda _: float("nan")}, "get_reward returned nan"),
        ({"get_reward": lambda _: {}["x"]}, "get_reward failed on problem first: KeyError"),
        ({"bare": lambda _, x: x}, "needs type hints, and a docstring"),
    ],
)
def test_an_environment_at_fault_stops_with_its_cause(tokenizer, changes, message):
    with pytest.raises(UserError, match=message):
        engine_for(tokenizer, ["."], (), type("Broken", (Counter,), changes))(target=1)


def test_a_template_that_cannot_serve_is_refused(tokenizer):
    rewriting = deepcopy(tokenizer)
    rewriting.chat_template = byte_tokenizer().chat_template
    with pytest.raises(UserError, match="rewrites earlier turns"):
        ToolChat(rewriting, []).check_template()
    rewriting.chat_template = "{% for m in messages %}{{ m.role }};{% endfor %}"
    with pytest.raises(UserError, match="leaves out the results"):
        ToolChat(rewriting, []).check_template()
    with pytest.raises(UserError, match="not known how this model writes tool calls"):
        prepare_for_tools(byte_tokenizer("smollm2"))
