# Does the arm that ended highest in `trial` beat GRPO on new seeds? The settings are that study's,
# and the rates are those that its search chose.
study: trial-lead
seeds: [80, 81, 82]
max_seeds: 8
effect_points: 5

contrasts:
  plus_beats_grpo: {arm: pair_plus, against: grpo}

arms:
  grpo: {prompts: 4, learning_rate: 2.0e-4}
  pair_plus: {learning_rate: 4.0e-4}

model: {name: builtin-two-digit}
generation: {max_tokens: 288}

data:
  train: {source: chains/two_digit/train, limit: 256}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}

training:
  prompts: 8
  group_size: 8
  budget_tokens: [300000, 600000]
  lr_warmup_ratio: 0.15

evaluation: {samples: 1, fractions: [0.5, 1.0]}
audit: {enabled: false}
