# The default study: two CPU cores, no download. README.md explains every key.
study: quickstart
seeds: [0, 1]

arms:
  pair: {}
  grpo: {}
  rloo: {}

data:
  train: {source: chains/train, limit: 64}

training:
  budget_tokens: 100000

evaluation:
  matched_steps: 24
