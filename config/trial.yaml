# Does PAIR keep GRPO's accuracy on half of the tokens? Every arm takes the same 80 steps on the
# two-digit task. GRPO samples full groups, and the others are set to spend about 0.49 of its tokens.
# About three hours on two CPU cores. Repeat the command to resume it.
study: trial
seeds: [20, 21, 22, 23, 24, 25, 26, 27]
# The margins were planned as the smallest difference that a study of this size could detect.
effect_points: 5

contrasts:
  pair_keeps_accuracy: {arm: pair, against: grpo, test: non_inferiority, margin_points: 5}
  batch_keeps_accuracy: {arm: pair_batch, against: grpo, test: non_inferiority, margin_points: 5}
  # The batch budget stands for PAIR here, since it gains more where prompts differ.
  beats_uniform: {arm: pair_batch, against: pair_uniform}
  beats_half_group: {arm: pair_batch, against: half_group}
  beats_half_prompts: {arm: pair_batch, against: half_prompts}
  beats_single_rollout: {arm: pair_batch, against: single_rollout}
  beats_duet: {arm: pair_batch, against: duet}
  plus_keeps_accuracy_on_a_third:
    {arm: pair_plus_third, against: grpo, test: non_inferiority, margin_points: 5}
  plus_beats_its_control: {arm: pair_plus, against: single_rollout}

arms:
  grpo: {}
  pair: {monitor: evidence, token_share: 0.49}
  pair_batch: {method: pair, monitor: evidence, token_share: 0.49, budget: batch}
  pair_uniform:
    {method: pair, monitor: evidence, token_share: 0.49, design: uniform, learning_rate_from: pair}
  # The paper's five rivals. DPPO skips no prompt in its first epoch, so it needs smaller groups.
  dppo: {group_size: 9}
  vip: {fraction: 0.49}
  hora: {fraction: 0.49}
  vigor: {fraction: 0.49}
  duet: {fraction: 0.49}
  # Three more. GRESO may not sample further rounds, which would take it past its share.
  greso: {group_size: 8, oversample: 1, max_rounds: 1}
  arrol: {warmup_steps: 5, fraction: 0.36}
  reinforce_ada: {fraction: 0.49}
  pair_plus: {group_size: 8, history: true, candidates: 2}
  pair_plus_third:
    {method: pair_plus, group_size: 5, history: true, candidates: 2, learning_rate_from: pair_plus}
  # Controls (simple baselines).
  half_group: {method: grpo, group_size: 8}
  half_prompts: {method: grpo, prompts: 4}
  single_rollout: {method: pair_plus, baseline: constant, group_size: 8}
  # With half_group, this separates PAIR's loss from its allocation.
  half_group_pair_loss: {method: grpo, group_size: 8, loss: pair, learning_rate_from: half_group}
  # These four were chosen from the other arms' results, so no contrast uses them. The first two
  # give the leading rivals PAIR's loss. The others show what a lower rate than GRPO's cost.
  dppo_pair_loss: {method: dppo, group_size: 9, loss: pair, learning_rate_from: dppo}
  vigor_pair_loss: {method: vigor, fraction: 0.49, loss: pair, learning_rate_from: vigor}
  pair_batch_grpo_rate:
    {method: pair, monitor: evidence, token_share: 0.49, budget: batch, learning_rate_from: grpo}
  duet_grpo_rate: {method: duet, fraction: 0.49, learning_rate_from: grpo}
  # Three more were added later. At 0.49, VIGOR rounds its groups up to 0.56, and Reinforce-Ada has
  # little left after two rounds. The paper's PAIR probably standardises its advantages.
  vigor_exact: {method: vigor, fraction: 0.5, learning_rate_from: vigor}
  reinforce_ada_uncapped: {method: reinforce_ada, prompts: 4, learning_rate_from: reinforce_ada}
  pair_standardised:
    {method: pair, monitor: evidence, token_share: 0.49, budget: batch, standardise: true}

model: {name: builtin-two-digit}
generation: {max_tokens: 288}

data:
  # Small enough for several epochs, since some methods act only on prompts that they have seen.
  train: {source: chains/two_digit/train, limit: 256}
  benchmarks:
    test: {source: chains/two_digit/test, limit: 384}

training:
  prompts: 8
  budget_steps: 80
  lr_warmup_ratio: 0.1
  lr_decay: linear

heads: {budget_share: 0.02}

search:
  learning_rates: [1.5e-4, 3.0e-4, 6.0e-4]
  seeds: [1020, 1021]
  rule: stable
  budget_share: 0.5
  problems: {source: chains/two_digit/validation, limit: 384}

evaluation: {samples: 1}

audit:
  problems: {source: chains/two_digit/test, limit: 1280}
  prompts: 256
  # Four rollouts for each audited prompt, so that a history has something to go on.
  head_tokens: 150000
  extended: true
