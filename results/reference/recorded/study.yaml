# format_version 2
study: reference
seeds: [10, 11, 12, 13, 14]
arms:
  pair: {monitor: evidence, token_share: 0.49}
  pair_batch: {method: pair, learning_rate_from: pair, budget: batch, monitor: evidence,
    token_share: 0.49}
  pair_self_normalised: {method: pair, learning_rate_from: pair, correction: self_normalised,
    monitor: evidence, token_share: 0.49}
  pair_plus: {candidates: 2, history: true}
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
  arrol: {warmup_steps: 5}
  reinforce_ada: {}
  coba: {}
  knapsack: {}
  headroom_drift: {}
  naive_replay: {method: headroom_drift, learning_rate_from: headroom_drift, max_drift: null,
    rank: newest}
  rap_walk: {}
  win_rates: {method: rap_walk, learning_rate_from: rap_walk, walk: false}
  small_groups: {prompts: 16, group_size: 4, method: rloo}
  single_rollout: {method: pair_plus, baseline: constant}
  half_groups: {group_size: 8, method: rloo}
  pair_control_rate: {method: pair, learning_rate_from: half_groups, monitor: evidence,
    token_share: 0.49}
  pair_plus_control_rate: {method: pair_plus, learning_rate_from: single_rollout,
    candidates: 2, history: true}
  pair_no_correction: {method: pair, learning_rate_from: pair, correction: none, monitor: evidence,
    token_share: 0.49}
  pair_marginal: {method: pair, learning_rate_from: pair, correction: marginal, monitor: evidence,
    token_share: 0.49}
  pair_uniform: {method: pair, learning_rate_from: pair, design: uniform, monitor: evidence,
    token_share: 0.49}
  pair_pointwise: {method: pair, learning_rate_from: pair, design: pointwise, monitor: evidence,
    token_share: 0.49}
  pair_no_cost_head: {method: pair, learning_rate_from: pair, cost_head: false, monitor: evidence,
    token_share: 0.49}
  pair_shuffled: {method: pair, learning_rate_from: pair, monitor: evidence, shuffle: true,
    token_share: 0.49}
contrasts:
  pair_beats_grpo: {arm: pair, against: grpo, test: superiority, margin_points: 0.0}
  pair_beats_its_control: {arm: pair, against: half_groups, test: superiority, margin_points: 0.0}
  pair_plus_beats_its_control: {arm: pair_plus, against: single_rollout, test: superiority,
    margin_points: 0.0}
  walk_beats_win_rates: {arm: rap_walk, against: win_rates, test: superiority, margin_points: 0.0}
  headroom_beats_naive_replay: {arm: headroom_drift, against: naive_replay, test: superiority,
    margin_points: 0.0}
data:
  train: {limit: 64}
  benchmarks:
    test: {source: chains/test, limit: 256}
    test_long: {source: chains/test_long, limit: 128}
search:
  learning_rates: [0.0001, 0.0002, 0.0004]
  seeds: [1010, 1011]
  problems: {limit: 512}
  rule: stable
  ablations_inherit: true
evaluation: {matched_steps: 20, samples: 1}
audit:
  problems: {source: chains/validation, limit: 1280}
  prompts: 256
  arms:
    constant:
      method: config/reference/constant.py:Constant
      grid:
        baseline: [0.1, 0.2, 0.3, 0.4]
  extended: true
