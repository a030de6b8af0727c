# The default study: two CPU cores, no download. README.md explains every key.
# One seed shows that each method learns; it cannot rank them.
study: quickstart
seeds: [0]

arms:
  pair: {}
  grpo: {}
  dppo: {}
  vip: {}
  hora: {}
  vigor: {}
  duet: {}
  # A control (simple baseline): the same number of rollouts per step, spread over more prompts.
  small_groups: {method: rloo, prompts: 16, group_size: 4}

data:
  # Small enough for several epochs, since some methods act only on prompts that they have seen.
  train: {source: chains/train, limit: 64}

training:
  budget_tokens: 100000

evaluation:
  matched_steps: 24

audit:
  problems: {source: chains/validation}
