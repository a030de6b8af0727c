# Every method, control and ablation on the one-digit task. About an hour on two CPU cores.
study: reference
seeds: [10, 11, 12, 13, 14]
ablations: true

contrasts:
  pair_beats_grpo: {arm: pair, against: grpo}
  pair_beats_its_control: {arm: pair, against: half_groups}
  pair_plus_beats_its_control: {arm: pair_plus, against: single_rollout}
  # The comparisons that these two methods' own papers make.
  walk_beats_win_rates: {arm: rap_walk, against: win_rates}
  headroom_beats_naive_replay: {arm: headroom_drift, against: naive_replay}

arms:
  pair: {monitor: evidence, token_share: 0.49}
  pair_batch:
    {method: pair, monitor: evidence, token_share: 0.49, budget: batch, learning_rate_from: pair}
  pair_self_normalised:
    method: pair
    monitor: evidence
    token_share: 0.49
    correction: self_normalised
    learning_rate_from: pair
  pair_plus: {history: true, candidates: 2}
  grpo: {}
  rloo: {}
  dr_grpo: {}
  dapo: {}
  dppo: {}
  vip: {}
  hora: {}
  vigor: {}
  duet: {}
  greso: {}
  # The default warm-up of 20 steps would take most of a run.
  arrol: {warmup_steps: 5}
  reinforce_ada: {}
  coba: {}
  knapsack: {}
  headroom_drift: {}
  naive_replay:
    {method: headroom_drift, rank: newest, max_drift: null, learning_rate_from: headroom_drift}
  rap_walk: {}
  win_rates: {method: rap_walk, walk: false, learning_rate_from: rap_walk}
  # Controls (simple baselines): the same number of rollouts per step, spread over more prompts.
  small_groups: {method: rloo, prompts: 16, group_size: 4}
  single_rollout: {method: pair_plus, baseline: constant}
  # A control that spends about as many tokens per step as PAIR, and so takes as many steps.
  half_groups: {method: rloo, group_size: 8}
  # These two were chosen from the other arms' results, so no contrast uses them. The search gave
  # pair and pair_plus other rates than their controls, and these show how much that matters.
  pair_control_rate:
    {method: pair, monitor: evidence, token_share: 0.49, learning_rate_from: half_groups}
  pair_plus_control_rate:
    {method: pair_plus, history: true, candidates: 2, learning_rate_from: single_rollout}

data:
  # Small enough for several epochs, since some methods act only on prompts that they have seen.
  train: {source: chains/train, limit: 64}
  benchmarks:
    test: {source: chains/test, limit: 256}
    test_long: {source: chains/test_long, limit: 128}

training:
  budget_tokens: 100000

search:
  learning_rates: [1.0e-4, 2.0e-4, 4.0e-4]
  seeds: [1010, 1011]
  rule: stable
  ablations_inherit: true
  problems: {source: chains/validation, limit: 512}

evaluation:
  fractions: [0.25, 0.5, 0.75, 1.0]
  matched_steps: 20
  samples: 1

audit:
  problems: {source: chains/validation, limit: 1280}
  prompts: 256
  extended: true
  arms:
    constant: {method: "config/reference/constant.py:Constant", grid: {baseline: [0.1, 0.2, 0.3, 0.4]}}
