"""Scripts that were written for `GRPOTrainer`, on the built-in model. They write to `out/`."""

from math import isfinite
from pathlib import Path

from pair.integrations.trl import PairTrainer


def trained_with_one_changed_line(script, method):
    text = Path(__file__).with_name(f"{script}.py").read_text()
    before, after = text.split("= GRPOTrainer(")
    names = {"PairTrainer": PairTrainer}
    exec(f"{before}= PairTrainer(method={method!r},{after}", names)
    trainer = names["trainer"]
    assert trainer.state.global_step == 3
    assert isfinite(trainer.state.log_history[-1]["train_loss"])
    assert any(each["exp_avg"].any() for each in trainer.optimizer.state.values())
    assert all(weight.isfinite().all() for weight in trainer.model.parameters())
    return trainer
