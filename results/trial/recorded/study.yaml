# format_version 3
study: trial
seeds: [50, 51, 52]
max_seeds: 18
arms:
  grpo: {method: grpo, prompts: 4, group_size: 8, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1}
  pair: {method: pair, prompts: 8, group_size: 16, prefix_tokens: null, prefix_turns: null,
    fraction: 0.5, token_share: 0.49, floor: 0.1, covariance_weight: 1.0, cost_weight: 0.0,
    budget: prompt, length_aware: false, solver: fast, warmup_steps: 10, monitor: evidence,
    fallback: true, monitor_every: 10, design: pair, cost_head: true, shuffle: false,
    correction: pair, clip_low: null, clip_high: null, updates: 1, standardise: false,
    max_pair_weight: null}
  pair_batch: {method: pair, prompts: 8, group_size: 16, prefix_tokens: null, prefix_turns: null,
    fraction: 0.5, token_share: 0.49, floor: 0.1, covariance_weight: 1.0, cost_weight: 0.0,
    budget: batch, length_aware: false, solver: fast, warmup_steps: 10, monitor: evidence,
    fallback: true, monitor_every: 10, design: pair, cost_head: true, shuffle: false,
    correction: pair, clip_low: null, clip_high: null, updates: 1, standardise: false,
    max_pair_weight: null}
  pair_plus: {method: pair_plus, prompts: 8, group_size: 8, rollouts_per_prompt: 1,
    baseline: token, history: true, candidates: 2, thinning: true}
  spo: {method: spo, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.28, updates: 1, probes: 2,
    min_discount: 0.875, max_discount: 0.96, half_life: 0.06, explore: 0.05}
  rloo: {method: rloo, prompts: 8, group_size: 8, loss: native, advantage: rloo, aggregation: sequence_sum,
    clip_low: null, clip_high: null, updates: 1}
  dr_grpo: {method: dr_grpo, prompts: 8, group_size: 8, loss: native, advantage: centred,
    aggregation: sequence_sum, clip_low: 0.2, clip_high: 0.2, updates: 1}
  dapo: {method: dapo, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.28, updates: 1, max_rounds: 10}
  dppo: {method: dppo, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, skip_rate: 0.5,
    drop_rate: 0.5}
  vip: {method: vip, prompts: 8, group_size: 16, loss: native, advantage: rloo, aggregation: token_mean,
    clip_low: 0.2, clip_high: 0.28, updates: 1, fraction: 0.5, min_rollouts: null,
    max_rollouts: null, warmup_steps: 15, embedder: sentence-transformers/all-MiniLM-L6-v2}
  hora: {method: hora, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, fraction: 0.5,
    probes: null}
  vigor: {method: vigor, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, fraction: 0.5,
    rounds: null}
  duet: {method: duet, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, fraction: 0.5,
    spare_rate: 0.05}
  greso: {method: greso, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, oversample: 1.5,
    max_rounds: 10, explore: 0.5, explore_step: 0.01, flat_target: 0.25}
  arrol: {method: arrol, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, prefix_tokens: null,
    fraction: 0.36, balance_weight: 0.5, steer: paper, warmup_steps: 5, bins: 16}
  reinforce_ada: {method: reinforce_ada, prompts: 8, group_size: 16, loss: native,
    advantage: centred, aggregation: token_mean, clip_low: 0.2, clip_high: 0.28, updates: 1,
    exit_rule: balanced, round_size: null, subset_size: 4, quota: null, reweight: false,
    fraction: 0.5}
  coba: {method: coba, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.28, updates: 1, mode: official,
    min_rollouts: 2, max_rollouts: 128, concentration: 11.0, saturation: null}
  knapsack: {method: knapsack, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: token_mean, clip_low: 0.2, clip_high: 0.28, updates: 1, min_rollouts: 2,
    max_rollouts: 128, fallback: true, first_gain: marginal}
  headroom_drift: {method: headroom_drift, prompts: 8, group_size: 8, loss: native,
    advantage: standardised, aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2,
    updates: 1, replays: null, capacity: null, max_drift: 0.001, drift_power: 2, rank: headroom}
  naive_replay: {method: headroom_drift, learning_rate_from: headroom_drift, prompts: 8,
    group_size: 8, loss: native, advantage: standardised, aggregation: rollout_mean,
    clip_low: 0.2, clip_high: 0.2, updates: 1, replays: null, capacity: null, max_drift: null,
    drift_power: 2, rank: newest}
  rap_walk: {method: rap_walk, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1, judge: rules,
    walk: true, min_entropy: 0.8, min_trust: 0.1, max_trust: 0.5}
  win_rates: {method: rap_walk, learning_rate_from: rap_walk, prompts: 8, group_size: 8,
    loss: native, advantage: standardised, aggregation: rollout_mean, clip_low: 0.2,
    clip_high: 0.2, updates: 1, judge: rules, walk: false, min_entropy: 0.8, min_trust: 0.1,
    max_trust: 0.5}
  full_groups: {method: grpo, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1}
  half_group: {method: grpo, prompts: 8, group_size: 8, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1}
  half_prompts: {method: grpo, prompts: 4, group_size: 16, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1}
  single_rollout: {method: pair_plus, prompts: 8, group_size: 8, rollouts_per_prompt: 1,
    baseline: constant, history: false, candidates: 1, thinning: false}
  pair_no_correction: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pair, cost_head: true, shuffle: false, correction: none, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
  pair_marginal: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pair, cost_head: true, shuffle: false, correction: marginal, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
  pair_uniform: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: uniform, cost_head: true, shuffle: false, correction: pair, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
  pair_pointwise: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pointwise, cost_head: true, shuffle: false, correction: pair, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
  pair_no_cost_head: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pair, cost_head: false, shuffle: false, correction: pair, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
  pair_shuffled: {method: pair, learning_rate_from: pair, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: null, fraction: 0.5, token_share: 0.49, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pair, cost_head: true, shuffle: true, correction: pair, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
contrasts:
  pair_saves_tokens: {arm: pair, against: full_groups, test: saving, margin_points: 5.0,
    cost: tokens, margin_share: 0.25}
  batch_saves_tokens: {arm: pair_batch, against: full_groups, test: saving, margin_points: 5.0,
    cost: tokens, margin_share: 0.25}
  beats_uniform: {arm: pair_batch, against: pair_uniform, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  beats_half_group: {arm: pair_batch, against: half_group, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  beats_half_prompts: {arm: pair_batch, against: half_prompts, test: superiority,
    margin_points: 0.0, cost: tokens, margin_share: 0.0}
  beats_single_rollout: {arm: pair_batch, against: single_rollout, test: superiority,
    margin_points: 0.0, cost: tokens, margin_share: 0.0}
  beats_duet: {arm: pair_batch, against: duet, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  plus_saves_tokens: {arm: pair_plus, against: grpo, test: saving, margin_points: 0.0,
    cost: tokens, margin_share: 0.25}
  plus_saves_flops: {arm: pair_plus, against: grpo, test: saving, margin_points: 0.0,
    cost: flops, margin_share: 0.0}
  plus_saves_seconds: {arm: pair_plus, against: grpo, test: saving, margin_points: 0.0,
    cost: seconds, margin_share: 0.0}
  plus_beats_its_control: {arm: pair_plus, against: single_rollout, test: saving,
    margin_points: 5.0, cost: tokens, margin_share: 0.0}
  plus_beats_spo: {arm: pair_plus, against: spo, test: saving, margin_points: 5.0,
    cost: tokens, margin_share: 0.0}
  walk_beats_win_rates: {arm: rap_walk, against: win_rates, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  headroom_beats_naive_replay: {arm: headroom_drift, against: naive_replay, test: superiority,
    margin_points: 0.0, cost: tokens, margin_share: 0.0}
effect_points: 5.0
allow_mixed_code: false
model: {name: builtin-two-digit, revision: null}
data:
  train: {source: chains/two_digit/train, limit: 256}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}
  max_prompt_tokens: null
  drop_overlap: true
  chat_template: true
  thinking: null
  instruction: null
grading:
  answer_prefix: 'Answer:'
  answer_seconds: 5.0
  test_seconds: 6.0
  memory_mb: 1024
  reward: null
  rewards: {}
  maths_checker: pair
  reward_seconds: 300.0
  on_error: null
  concurrency: 16
generation: {max_tokens: 288, temperature: 1.0, precision: auto, engine: transformers}
training:
  budget_tokens: [300000, 600000]
  prompts: 8
  group_size: 8
  learning_rate: 0.0001
  max_gradient_norm: null
  kl_weight: 0.0
  lora_rank: null
  mismatch_cap: null
  budget_steps: null
  lr_warmup_ratio: 0.15
  lr_decay: none
  lr_min_ratio: 0.0
  weight_decay: 0.0
  importance_ratio: token
  loss_function: null
  max_gradient_ratio: 5.0
heads: {budget_share: 0.04}
search:
  learning_rates: [0.0002, 0.0004, 0.0008]
  seeds: [1050, 1051]
  problems: {source: chains/two_digit/validation, limit: 384}
  rule: stable
  budget_share: 1.0
  extra_trials: 2
  ablations_inherit: true
evaluation:
  fractions: [0.5, 1.0]
  matched_steps: null
  samples: 1
  responses: null
  samples_by_benchmark: {}
  temperature: 1.0
  top_p: 1.0
  top_k: null
  max_tokens: null
  grading: {}
audit:
  enabled: false
  problems: null
  prompts: 128
  head_tokens: 50000
  arms: {}
  sweep: true
  extended: false
  run: null
  checkpoints: []
  group_size: 16
  prefix_tokens: null
  prefix_turns: null
  fraction: 0.5
  floor: 0.1
  draws: 50000
