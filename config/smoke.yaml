# The main kinds of job, at a few seconds each. Too small to show learning.
study: smoke
seeds: [0]

arms:
  pair: {}
  grpo: {}

data:
  train: {source: chains/train, limit: 32}
  benchmarks:
    test: {source: chains/test, limit: 8}

training:
  budget_tokens: 4000
  prompts: 2
  group_size: 8

heads:
  budget_share: 0.25

evaluation:
  fractions: [0.5, 1.0]
  matched_steps: 2
  samples: 1

audit:
  prompts: 4
  head_tokens: 1000
  group_size: 8
  sweep: false
  draws: 200
