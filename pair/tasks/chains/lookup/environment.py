"""The records of a lookup problem, as an environment for a study, `PairTrainer` or TRL."""

from pair.tasks.chains.problems import Chain

END = "."
MISSING = "none"


class Records:
    """Each record holds a step and the key of the next, as in `+7>m`. The last is like `*3>.`."""

    def reset(self, records: str, **row: object) -> None:
        steps = Chain.parse(records).steps
        following = [*(step.label for step in steps[1:]), END]
        self._by_key = {
            step.label: f"{step.operator}{step.operand}>{key}"
            for step, key in zip(steps, following, strict=True)
        }

    def read(self, key: str) -> str:
        """Read a record: one step of arithmetic modulo 10, and the key of the next record.

        Args:
            key: The record's key, which is one letter.
        """
        return self._by_key.get(key, MISSING)
