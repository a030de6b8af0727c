# Every method on the two-digit task, at equal tokens: which reaches a tuned GRPO's accuracy for less?
# Arms are set to spend about 64 rollouts' tokens in a step. So those that finish half of a group
# start from groups of 16, and half_group has their tokens and their steps.
study: trial
seeds: [50, 51, 52]
max_seeds: 18
effect_points: 5

contrasts:
  pair_saves_tokens:
    {arm: pair, against: full_groups, test: saving, margin_share: 0.25, margin_points: 5}
  batch_saves_tokens:
    {arm: pair_batch, against: full_groups, test: saving, margin_share: 0.25, margin_points: 5}
  # The batch budget stands for PAIR here, since it gains more where prompts differ.
  beats_uniform: {arm: pair_batch, against: pair_uniform}
  beats_half_group: {arm: pair_batch, against: half_group}
  beats_half_prompts: {arm: pair_batch, against: half_prompts}
  beats_single_rollout: {arm: pair_batch, against: single_rollout}
  beats_duet: {arm: pair_batch, against: duet}
  plus_saves_tokens: {arm: pair_plus, against: grpo, test: saving, margin_share: 0.25}
  plus_saves_flops: {arm: pair_plus, against: grpo, test: saving, cost: flops}
  plus_saves_seconds: {arm: pair_plus, against: grpo, test: saving, cost: seconds}
  plus_beats_its_control: {arm: pair_plus, against: single_rollout, test: saving, margin_points: 5}
  plus_beats_spo: {arm: pair_plus, against: spo, test: saving, margin_points: 5}
  # The comparisons that these two methods' own papers make.
  walk_beats_win_rates: {arm: rap_walk, against: win_rates}
  headroom_beats_naive_replay: {arm: headroom_drift, against: naive_replay}

ablations: true
arms:
  # Of three shapes, this needed the fewest tokens in `benchmarks/time_to_accuracy.py --tune grpo`.
  grpo: {prompts: 4}
  pair: {group_size: 16, token_share: 0.49}
  pair_batch: {method: pair, group_size: 16, token_share: 0.49, budget: batch}
  pair_plus: {}
  # Eight probes of each prompt would take a third of the budget.
  spo: {probes: 2}
  rloo: {}
  dr_grpo: {}
  dapo: {}
  dppo: {}
  vip: {group_size: 16}
  hora: {group_size: 16}
  vigor: {group_size: 16}
  duet: {group_size: 16}
  greso: {}
  arrol: {group_size: 16, warmup_steps: 5, fraction: 0.36}
  reinforce_ada: {group_size: 16, fraction: 0.5}
  coba: {}
  knapsack: {}
  headroom_drift: {}
  naive_replay:
    {method: headroom_drift, rank: newest, max_drift: null, learning_rate_from: headroom_drift}
  rap_walk: {}
  win_rates: {method: rap_walk, walk: false, learning_rate_from: rap_walk}
  # Controls (simple baselines).
  full_groups: {method: grpo, group_size: 16}
  half_group: {method: grpo}
  half_prompts: {method: grpo, prompts: 4, group_size: 16}
  single_rollout: {method: pair_plus, baseline: constant}

model: {name: builtin-two-digit}
generation: {max_tokens: 288}

data:
  # Small enough for several epochs, since some methods act only on prompts that they have seen.
  train: {source: chains/two_digit/train, limit: 256}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}

training:
  prompts: 8
  group_size: 8
  budget_tokens: [300000, 600000]
  lr_warmup_ratio: 0.15

heads: {budget_share: 0.04}

search:
  learning_rates: [2.0e-4, 4.0e-4, 8.0e-4]
  seeds: [1050, 1051]
  extra_trials: 2
  problems: {source: chains/two_digit/validation, limit: 384}

evaluation: {samples: 1, fractions: [0.5, 1.0]}
audit: {enabled: false}
