# Rollouts of several turns: the model reads a chain's steps with a tool, one in each turn.
# Two CPU cores, no download. The task, the budget and the rates were chosen with grpo and rloo alone.
study: tools
seeds: [0, 1, 2]

arms:
  grpo: {}
  rloo: {}
  pair: {}
  pair_plus: {}

model: {name: builtin-lookup}
generation: {max_tokens: 128}
# This tool answers at once, so threads would gain nothing.
environment: {factory: "config/tools/records.py:Records", concurrency: 1}

data:
  train: {source: chains/lookup/train, limit: 256}
  benchmarks:
    test: {source: chains/lookup/test, limit: 384}

training:
  prompts: 8
  budget_tokens: 240000
  lr_warmup_ratio: 0.1

search:
  learning_rates: [2.0e-4, 4.0e-4, 8.0e-4]
  budget_share: 0.5
  extra_trials: 2
  problems: {source: chains/lookup/validation, limit: 384}

evaluation: {samples: 1, fractions: [0.5, 1.0]}
audit: {enabled: false}
