"""An environment in one file, as a user of TRL writes it."""


class Adding:
    def reset(self, target=3, **_):
        self.count, self.target = 0, target
        return f" Reach {target}."

    def add(self, step: int):
        """Add.

        Args:
            step: How much.
        """
        self.count += step
        return self.count

    def get_reward(self):
        return -abs(self.count - self.target) / 2
