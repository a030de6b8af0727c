"""Every way to sample refuses rollouts that could cross LongRoPE's length."""

import pytest
from support.families import letter_tokenizer, save_checkpoint
from support.models import RuleGrader, toy_prompts

from pair.backends.training.actor import Actor
from pair.core.problems import Problem
from pair.core.settings import Compute, Generation
from pair.errors import UserError
from pair.standalone import Collector
from pair.study.config.load import load_study
from pair.study.local import run_here
from pair.study.planning.plan import plan_study


def test_a_rollout_that_could_cross_longropes_length_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = save_checkpoint("phi3", tmp_path / "phi3")
    with pytest.raises(UserError, match="LongRoPE"):
        Actor(tmp_path / "phi3", Generation(31), Compute(device="cpu")).sampler(
            toy_prompts(), RuleGrader(), 100, 0
        )
    with pytest.raises(UserError, match="LongRoPE"):
        problems = [Problem("0", "bcd", "1")]
        Collector("grpo", model, letter_tokenizer(), problems, max_tokens=31, budget_tokens=100)
    (tmp_path / "test.jsonl").write_text('{"prompt": "bcd", "answer": "1"}')
    study = {"arms": {"grpo": {}}, "model": {"name": "phi3"}, "generation": {"max_tokens": 32}}
    study["data"] = {"benchmarks": {"test": {"source": "test.jsonl"}}}
    plan = plan_study(load_study(study))
    with pytest.raises(UserError):
        run_here(plan, lambda plan: [each.folder for each in plan.jobs.values() if each.prepares])
    assert any("LongRoPE" in (job.failure() or "") for job in plan.jobs.values())
