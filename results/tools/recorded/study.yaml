# format_version 3
study: tools
seeds: [30, 31, 32]
max_seeds: 18
arms:
  grpo: {method: grpo, prompts: 8, group_size: 16, loss: native, advantage: standardised,
    aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2, updates: 1}
  pair: {method: pair, prompts: 8, group_size: 16, prefix_tokens: null, prefix_turns: null,
    fraction: 0.5, token_share: 0.49, floor: 0.1, covariance_weight: 1.0, cost_weight: 0.0,
    budget: prompt, length_aware: false, solver: fast, warmup_steps: 10, monitor: evidence,
    fallback: true, monitor_every: 10, design: pair, cost_head: true, shuffle: false,
    correction: pair, clip_low: null, clip_high: null, updates: 1, standardise: false,
    max_pair_weight: null}
  pair_late: {method: pair, prompts: 8, group_size: 16, prefix_tokens: null, prefix_turns: 3,
    fraction: 0.5, token_share: null, floor: 0.1, covariance_weight: 1.0, cost_weight: 0.0,
    budget: prompt, length_aware: false, solver: fast, warmup_steps: 10, monitor: evidence,
    fallback: true, monitor_every: 10, design: pair, cost_head: true, shuffle: false,
    correction: pair, clip_low: null, clip_high: null, updates: 1, standardise: false,
    max_pair_weight: null}
  pair_plus: {method: pair_plus, prompts: 8, group_size: 16, rollouts_per_prompt: 1,
    baseline: token, history: true, candidates: 2, thinning: true}
  rloo: {method: rloo, prompts: 8, group_size: 16, loss: native, advantage: rloo,
    aggregation: sequence_sum, clip_low: null, clip_high: null, updates: 1}
  half_group: {method: rloo, prompts: 8, group_size: 8, loss: native, advantage: rloo,
    aggregation: sequence_sum, clip_low: null, clip_high: null, updates: 1}
  pair_late_shuffled: {method: pair, learning_rate_from: pair_late, prompts: 8, group_size: 16,
    prefix_tokens: null, prefix_turns: 3, fraction: 0.5, token_share: null, floor: 0.1,
    covariance_weight: 1.0, cost_weight: 0.0, budget: prompt, length_aware: false,
    solver: fast, warmup_steps: 10, monitor: evidence, fallback: true, monitor_every: 10,
    design: pair, cost_head: true, shuffle: true, correction: pair, clip_low: null,
    clip_high: null, updates: 1, standardise: false, max_pair_weight: null}
contrasts:
  pair_beats_grpo: {arm: pair, against: grpo, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  pair_beats_half_group: {arm: pair, against: half_group, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  late_beats_full_groups: {arm: pair_late, against: rloo, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  predictions_help: {arm: pair_late, against: pair_late_shuffled, test: superiority,
    margin_points: 0.0, cost: tokens, margin_share: 0.0}
  plus_saves_tokens: {arm: pair_plus, against: grpo, test: saving, margin_points: 5.0,
    cost: tokens, margin_share: 0.25}
effect_points: 5.0
allow_mixed_code: false
model: {name: builtin-lookup, revision: null}
data:
  train: {source: chains/lookup/train, limit: 256}
  benchmarks:
    test: {source: chains/lookup/test, limit: 384}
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
environment:
  tools: []
  factory: config/tools/records.py:Records
  max_turns: 16
  seconds: 300.0
  concurrency: 1
generation: {max_tokens: 128, temperature: 1.0, precision: auto, engine: transformers}
training: {budget_tokens: 240000, prompts: 8, group_size: 16, learning_rate: 0.0001,
  max_gradient_norm: null, kl_weight: 0.0, lora_rank: null, mismatch_cap: null, budget_steps: null,
  lr_warmup_ratio: 0.1, lr_decay: none, lr_min_ratio: 0.0, weight_decay: 0.0, importance_ratio: token,
  loss_function: null, max_gradient_ratio: 5.0}
heads: {budget_share: 0.05}
search:
  learning_rates: [0.0002, 0.0004, 0.0008]
  seeds: [1000, 1001]
  problems: {source: chains/lookup/validation, limit: 384}
  rule: stable
  budget_share: 0.5
  extra_trials: 2
  ablations_inherit: true
evaluation:
  fractions: [0.25, 0.5, 0.75, 1.0]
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
