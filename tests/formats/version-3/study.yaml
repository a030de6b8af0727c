study: sample
seeds: [0]
arms:
  pair: {learning_rate: 0.01, prefix_tokens: 2, monitor_every: 2}
  grpo: {}
contrast: [pair, grpo]
model: {name: model}
data:
  train: {source: train.jsonl}
  benchmarks:
    test: {source: test.jsonl}
  chat_template: false
grading: {reward: "reward.py:reward"}
generation: {max_tokens: 6}
training: {budget_tokens: 160, prompts: 2, group_size: 4, learning_rate: 0.01}
heads: {budget_share: 0.25}
search:
  learning_rates: [0.001, 0.01]
  problems: {source: validation.jsonl}
evaluation: {fractions: [0.5, 1.0], matched_steps: 2, samples: 2}
audit: {prompts: 16, group_size: 4, prefix_tokens: 2, head_tokens: 60, sweep: false, draws: 50}
compute: {device: cpu}
