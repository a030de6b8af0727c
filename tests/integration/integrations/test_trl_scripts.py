"""Scripts that were written for `GRPOTrainer` run with only their trainer's line changed."""

import pytest
from support.trl_scripts import trained_with_one_changed_line


@pytest.mark.parametrize("method", ["pair", "pair_plus", "dapo"])
@pytest.mark.parametrize("script", ["open_r1_recipe", "gsm8k_notebook", "quickstart"])
def test_a_script_trains_with_one_changed_line(tmp_path, monkeypatch, script, method):
    monkeypatch.chdir(tmp_path)
    trained_with_one_changed_line(script, method)
