"""The training loop. It is the same for every method."""

from collections.abc import Iterator

from pair.backends.models.memory import trim_heap
from pair.backends.training.learner import Learner
from pair.backends.training.loss import rescored
from pair.backends.training.records import StepRow, step_row, timed
from pair.core.engine import Engine
from pair.core.metered import MeteredSampler
from pair.errors import require
from pair.methods.base import Method, check_rewards

# A method that generates nothing would never reach the budget.
MAX_IDLE_STEPS = 100


def train(
    method: Method, sampler: MeteredSampler, engine: Engine, learner: Learner, start: float = 0.0
) -> Iterator[StepRow]:
    """Step until the budget is reached, and yield a row after each step.

    `start` is the share of the budget that head pretraining spent. Warm-up begins there.
    """
    ledger, idle_steps = sampler.ledger, 0
    while sampler.progress < 1:
        spent = ledger.generated_tokens
        with timed(ledger):
            sampler.begin_step()
            rate = learner.follow_schedule((sampler.progress - start) / (1 - start))

            # Allocate, sample, grade and weight.
            minibatches = method.step(sampler)
            check_rewards(method, sampler.groups)
            engine.release()
            if cap := learner.training.mismatch_cap:
                # Otherwise a later update's ratio would hold the engine's rounding, and clip on it.
                minibatches = [
                    each if each.on_policy else rescored(each, sampler, cap) for each in minibatches
                ]

            # Update, and hand the new weights to the engine.
            with sampler.timing("update"):
                updates = [learner.update(minibatch) for minibatch in minibatches]
                engine.load_weights(learner.policy.weights())

            # Record.
            for update in updates:
                sampler.record_training(
                    update.trained, with_reference=learner.reference is not None
                )
            sampler.end_step()
            trim_heap(sampler.step)
        row = step_row(sampler, minibatches, updates)
        # If the method logged its own `learning_rate`, keep that.
        row.setdefault("learning_rate", rate)
        yield row

        idle_steps = idle_steps + 1 if ledger.generated_tokens == spent else 0
        require(
            idle_steps < MAX_IDLE_STEPS,
            f"{type(method).__name__} generated nothing in {MAX_IDLE_STEPS} steps in a row",
        )
