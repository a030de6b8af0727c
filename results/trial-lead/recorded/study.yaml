# format_version 3
study: trial-lead
seeds: [80, 81, 82]
max_seeds: 8
arms:
  grpo: {method: grpo, learning_rate: 0.0002, prompts: 4, group_size: 8, loss: native,
    advantage: standardised, aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2,
    updates: 1}
  pair_plus: {method: pair_plus, learning_rate: 0.0004, prompts: 8, group_size: 8,
    rollouts_per_prompt: 1, baseline: token, history: true, candidates: 2, thinning: true}
contrasts:
  plus_beats_grpo: {arm: pair_plus, against: grpo, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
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
heads: {budget_share: 0.05}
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
