# The default study: two CPU cores, no download. README.md explains every key.
# Three seeds show that each method learns, and can tell only large differences apart.
study: quickstart
seeds: [0, 1, 2]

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
  benchmarks:
    test: {source: chains/test, limit: 128}
    test_long: {source: chains/test_long, limit: 64}

training:
  budget_tokens: 100000

evaluation:
  samples: 1
  matched_steps: 24

audit:
  problems: {source: chains/validation}
  prompts: 48
  head_tokens: 20000
  # Set this to true to audit other group sizes, prefixes and fractions too.
  sweep: false
