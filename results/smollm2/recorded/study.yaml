# format_version 3
study: smollm2
seeds: [70, 71, 72]
max_seeds: 10
arms:
  grpo: {method: grpo, learning_rate: 1.0e-05, prompts: 2, group_size: 8, loss: native,
    advantage: standardised, aggregation: rollout_mean, clip_low: 0.2, clip_high: 0.2,
    updates: 1}
  pair: {method: pair, learning_rate: 1.0e-05, prompts: 2, group_size: 8, prefix_tokens: 4,
    prefix_turns: null, fraction: 0.5, token_share: null, floor: 0.1, covariance_weight: 1.0,
    cost_weight: 0.0, budget: prompt, length_aware: false, solver: fast, warmup_steps: 10,
    monitor: evidence, fallback: true, monitor_every: 10, design: pair, cost_head: true,
    shuffle: false, correction: pair, clip_low: null, clip_high: null, updates: 1,
    standardise: false, max_pair_weight: null}
  pair_plus: {method: pair_plus, learning_rate: 1.0e-05, prompts: 2, group_size: 8,
    rollouts_per_prompt: 1, baseline: token, history: true, candidates: 2, thinning: true}
contrasts:
  plus_beats_grpo: {arm: pair_plus, against: grpo, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
  plus_saves_seconds: {arm: pair_plus, against: grpo, test: saving, margin_points: 0.0,
    cost: seconds, margin_share: 0.0}
  pair_beats_grpo: {arm: pair, against: grpo, test: superiority, margin_points: 0.0,
    cost: tokens, margin_share: 0.0}
effect_points: 5.0
allow_mixed_code: false
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, revision: null}
data:
  train: {source: config/smollm2/train.jsonl, kind: text}
  benchmarks:
    words: {source: config/smollm2/test.jsonl, kind: text}
  max_prompt_tokens: null
  drop_overlap: false
  chat_template: false
  thinking: null
  instruction: null
grading:
  answer_prefix: 'Answer:'
  answer_seconds: 5.0
  test_seconds: 6.0
  memory_mb: 1024
  reward: config/smollm2/problems.py:last_number
  rewards: {}
  maths_checker: pair
  reward_seconds: 300.0
  on_error: null
  concurrency: 16
generation: {max_tokens: 20, temperature: 0.6, precision: auto, engine: transformers}
training: {budget_tokens: 5000, prompts: 2, group_size: 8, learning_rate: 1.0e-05,
  max_gradient_norm: null, kl_weight: 0.0, lora_rank: null, mismatch_cap: null, budget_steps: null,
  lr_warmup_ratio: 0.0, lr_decay: none, lr_min_ratio: 0.0, weight_decay: 0.0, importance_ratio: token,
  loss_function: null, max_gradient_ratio: 5.0}
heads: {budget_share: 0.05}
evaluation:
  fractions: [0.5, 1.0]
  matched_steps: null
  samples: 2
  responses: null
  samples_by_benchmark: {}
  temperature: 0.6
  top_p: 1.0
  top_k: null
  max_tokens: null
  grading: {}
audit:
  enabled: false
  problems: null
  prompts: 16
  head_tokens: 500
  arms: {}
  sweep: false
  extended: false
  run: null
  checkpoints: []
  group_size: 16
  prefix_tokens: null
  prefix_turns: null
  fraction: 0.5
  floor: 0.1
  draws: 50000
