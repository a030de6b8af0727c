"""Scripts that were written for `GRPOTrainer` run with only their trainer's line changed."""

from math import isfinite
from pathlib import Path

import pytest

from pair.integrations.trl import PairTrainer

SCRIPTS = Path(__file__).with_name("trl_scripts")


@pytest.mark.parametrize("method", ["pair", "pair_plus", "dapo"])
@pytest.mark.parametrize("script", ["open_r1_recipe", "gsm8k_notebook", "quickstart"])
def test_a_script_trains_with_one_changed_line(tmp_path, monkeypatch, script, method):
    monkeypatch.chdir(tmp_path)
    before, after = (SCRIPTS / f"{script}.py").read_text().split("= GRPOTrainer(")
    names = {"PairTrainer": PairTrainer}
    exec(f"{before}= PairTrainer(method={method!r},{after}", names)
    state = names["trainer"].state
    norms = [row["grad_norm"] for row in state.log_history if "grad_norm" in row]
    assert state.global_step == 3 and all(map(isfinite, norms))
    assert state.log_history[-1]["train_loss"] != 0
    assert any(each["exp_avg"].any() for each in names["trainer"].optimizer.state.values())
