"""A language model as RAP-Walk's judge, through an OpenAI-compatible server.

Set JUDGE_URL to the server's address, up to and including `/v1`, and JUDGE_API_KEY if it needs a
key. Then give an arm `{method: rap_walk, judge: docs/examples/llm_judge.py:judge}`.
"""

import json
import os
from math import exp
from urllib.request import Request, urlopen

# It must answer at once, without thinking. It is named here so that a change outdates the results.
MODEL = "Qwen/Qwen3-4B-Instruct-2507"
QUESTION = """Problem:
{}

Response A:
{}

Response B:
{}

Which response solves the problem better? Reply with one letter, A or B."""

if not (URL := os.environ.get("JUDGE_URL")):
    raise RuntimeError("set JUDGE_URL to the address of your judge's server, ending in /v1")


def shown(rollout):
    """With tools, `text` is only the last turn, and the episode has the calls and their results."""
    return (
        json.dumps(rollout.episode.messages, ensure_ascii=False)
        if rollout.episode
        else rollout.text
    )


def judge(problem, first, second):
    """The model's chance of A, given A or B. PAIR asks in both orders, and retries a failure."""
    prompt = problem.prompt + (first.episode.opening if first.episode else "")
    question = QUESTION.format(prompt, shown(first), shown(second))
    body = {"model": MODEL, "messages": [{"role": "user", "content": question}]}
    body |= {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("JUDGE_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    request = Request(f"{URL.rstrip('/')}/chat/completions", json.dumps(body).encode(), headers)
    with urlopen(request, timeout=120) as reply:
        tokens = json.load(reply)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    a, b = (
        sum(exp(each["logprob"]) for each in tokens if each["token"].strip() == letter)
        for letter in "AB"
    )
    if a + b < 0.5:
        raise ValueError(f"the model would answer {tokens[0]['token']!r}, and not A or B")
    return a / (a + b)
