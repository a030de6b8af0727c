# Does PAIR gain where a prefix can tell? The model reads a chain's steps with a tool, one in each
# turn. The task, the budget and the rates were chosen with grpo and rloo alone, on other seeds.
study: tools
seeds: [30, 31, 32]
max_seeds: 18
effect_points: 5

contrasts:
  pair_beats_grpo: {arm: pair, against: grpo}
  pair_beats_half_group: {arm: pair, against: half_group}
  late_beats_full_groups: {arm: pair_late, against: rloo}
  predictions_help: {arm: pair_late, against: pair_late_shuffled}
  plus_saves_tokens:
    {arm: pair_plus, against: grpo, test: saving, margin_share: 0.25, margin_points: 5}

arms:
  grpo: {}
  pair: {token_share: 0.49}
  # On the starting model, the heads tell most after the third turn.
  pair_late: {method: pair, prefix_turns: 3}
  pair_plus: {}
  # Controls (simple baselines), all with PAIR's loss.
  rloo: {}
  half_group: {method: rloo, group_size: 8}
  pair_late_shuffled: {method: pair, prefix_turns: 3, shuffle: true, learning_rate_from: pair_late}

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

evaluation: {samples: 1, fractions: [0.25, 0.5, 0.75, 1.0]}
audit: {enabled: false}
