# The default study: two CPU cores, no download. README.md explains every key.
study: quickstart
seeds: [0, 1]

arms:
  pair: {}
  grpo: {}
  rloo: {}

training:
  budget_tokens: 150000

evaluation:
  matched_steps: 30
