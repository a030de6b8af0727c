"""PAIR in a plain PyTorch loop: `python own_loop.py`."""

from importlib.resources import files

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pair.standalone import Collector
from pair.tasks.chains.problems import generate


def backward(model, minibatch):
    assert minibatch.on_policy, "replayed samples need a ratio to sample.logprob_T"
    for sample in minibatch.samples:
        prompt, response = sample.exchange
        logits = model(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1]
        logprobs = logits.log_softmax(-1)[range(len(response)), response]
        gain = torch.tensor(sample.advantage_T).float() @ logprobs
        (-gain / minibatch.denominator).backward()


def main(budget=20_000):
    folder = str(files("pair.tasks.chains") / "model")
    model = AutoModelForCausalLM.from_pretrained(folder).eval()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    problems = generate("train", 64)
    collector = Collector("pair", model, tokenizer, problems, max_tokens=128, budget_tokens=budget)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    while collector.ledger.generated_tokens < budget:
        for minibatch in collector.step():
            optimizer.zero_grad()
            backward(model, minibatch)
            optimizer.step()
        print(collector.ledger.generated_tokens, "tokens")
    return model


if __name__ == "__main__":
    main()
