# format_version 2
study: trial
seeds: [20, 21, 22, 23, 24, 25, 26, 27]
arms:
  grpo: {}
  pair: {monitor: evidence, token_share: 0.49}
  pair_batch: {method: pair, budget: batch, monitor: evidence, token_share: 0.49}
  pair_uniform: {method: pair, learning_rate_from: pair, design: uniform, monitor: evidence,
    token_share: 0.49}
  dppo: {group_size: 9}
  vip: {fraction: 0.49}
  hora: {fraction: 0.49}
  vigor: {fraction: 0.49}
  duet: {fraction: 0.49}
  greso: {group_size: 8, max_rounds: 1, oversample: 1.0}
  arrol: {fraction: 0.36, warmup_steps: 5}
  reinforce_ada: {fraction: 0.49}
  pair_plus: {group_size: 8, candidates: 2, history: true}
  pair_plus_third: {group_size: 5, method: pair_plus, learning_rate_from: pair_plus,
    candidates: 2, history: true}
  half_group: {group_size: 8, method: grpo}
  half_prompts: {prompts: 4, method: grpo}
  single_rollout: {group_size: 8, method: pair_plus, baseline: constant}
  half_group_pair_loss: {group_size: 8, method: grpo, learning_rate_from: half_group,
    loss: pair}
  dppo_pair_loss: {group_size: 9, method: dppo, learning_rate_from: dppo, loss: pair}
  vigor_pair_loss: {method: vigor, learning_rate_from: vigor, fraction: 0.49, loss: pair}
  pair_batch_grpo_rate: {method: pair, learning_rate_from: grpo, budget: batch, monitor: evidence,
    token_share: 0.49}
  duet_grpo_rate: {method: duet, learning_rate_from: grpo, fraction: 0.49}
  vigor_exact: {method: vigor, learning_rate_from: vigor}
  reinforce_ada_uncapped: {prompts: 4, method: reinforce_ada, learning_rate_from: reinforce_ada}
  pair_standardised: {method: pair, budget: batch, monitor: evidence, standardise: true,
    token_share: 0.49}
contrasts:
  pair_keeps_accuracy: {arm: pair, against: grpo, test: non_inferiority, margin_points: 5.0}
  batch_keeps_accuracy: {arm: pair_batch, against: grpo, test: non_inferiority, margin_points: 5.0}
  beats_uniform: {arm: pair_batch, against: pair_uniform, test: superiority, margin_points: 0.0}
  beats_half_group: {arm: pair_batch, against: half_group, test: superiority, margin_points: 0.0}
  beats_half_prompts: {arm: pair_batch, against: half_prompts, test: superiority,
    margin_points: 0.0}
  beats_single_rollout: {arm: pair_batch, against: single_rollout, test: superiority,
    margin_points: 0.0}
  beats_duet: {arm: pair_batch, against: duet, test: superiority, margin_points: 0.0}
  plus_keeps_accuracy_on_a_third: {arm: pair_plus_third, against: grpo, test: non_inferiority,
    margin_points: 5.0}
  plus_beats_its_control: {arm: pair_plus, against: single_rollout, test: superiority,
    margin_points: 0.0}
model: {name: builtin-two-digit}
data:
  train: {source: chains/two_digit/train, limit: 256}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}
generation: {max_tokens: 288}
training: {prompts: 8, budget_steps: 80, lr_warmup_ratio: 0.1, lr_decay: linear}
heads: {budget_share: 0.02}
search:
  learning_rates: [0.00015, 0.0003, 0.0006]
  seeds: [1020, 1021]
  problems: {source: chains/two_digit/validation, limit: 384}
  rule: stable
  budget_share: 0.5
evaluation: {matched_steps: 80, samples: 1}
audit:
  problems: {source: chains/two_digit/test, limit: 1280}
  prompts: 256
  head_tokens: 150000
  extended: true
