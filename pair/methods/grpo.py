"""GRPO samples a fixed group for each prompt, and standardises the rewards within the group.

Source: "DeepSeekMath", arXiv 2402.03300. The advantage is (r − mean) / std; the loss averages over
a rollout's tokens, then the group, then the prompts.

Departures: groups of 16 where the paper has 64, and no KL term unless the study asks for one.
"""

from pair.core.sampler import Sampler
from pair.methods.base import Method, Minibatch
from pair.methods.losses import GroupSettings


class Grpo(Method):
    title = "GRPO"
    grades_whole_groups = True
    Settings = GroupSettings
    settings: GroupSettings

    def step(self, sampler: Sampler) -> list[Minibatch]:
        groups = sampler.take(self.settings.prompts)
        sampler.sample(groups, self.settings.group_size)
        return self.settings.make_loss().of_groups(groups, sampler.max_tokens)

    @classmethod
    def has_fixed_groups(cls) -> bool:
        return cls.step is Grpo.step
