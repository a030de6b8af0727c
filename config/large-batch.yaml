# Does PAIR keep GRPO's accuracy at equal steps, on half of the tokens, where it has its best chance?
# Only near the gradient noise scale can a thinner batch lose little. On the two-digit task that is
# about 135 groups of 16, and this study has 64.
study: large-batch
seeds: [60, 61, 62]
max_seeds: 8
effect_points: 5

contrasts:
  pair_keeps_accuracy: {arm: pair, against: grpo, test: non_inferiority, margin_points: 5}
  half_group_keeps_accuracy:
    {arm: half_group, against: grpo, test: non_inferiority, margin_points: 5}
  pair_beats_half_group: {arm: pair, against: half_group}

arms:
  grpo: {}
  # A budget for the whole batch gains more than one for each prompt, where prompts differ.
  pair: {token_share: 0.49, budget: batch}
  # The control (simple baseline).
  half_group: {method: grpo, group_size: 8}

model: {name: builtin-two-digit}
generation: {max_tokens: 288}

data:
  train: {source: chains/two_digit/train, limit: 1024}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}

training:
  prompts: 64
  budget_steps: 30
  lr_warmup_ratio: 0.1

heads: {budget_share: 0.02}

search:
  learning_rates: [3.0e-4, 6.0e-4, 1.2e-3]
  seeds: [1060, 1061]
  budget_share: 0.5
  extra_trials: 2
  problems: {source: chains/two_digit/validation, limit: 384}

evaluation: {samples: 1}
audit: {enabled: false}
