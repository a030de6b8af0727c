# An audit of the two-digit task. It has the most prompts that an audit allows, since 256 cannot rank
# the arms that have one rollout per prompt. docs/audit.md gives the command.
arms:
  pair_plus: {group_size: 8, thinning: false}
  pair: {monitor: evidence, token_share: 0.49}
  pair_batch: {method: pair, monitor: evidence, token_share: 0.49, budget: batch}
  # Controls (simple baselines).
  single_rollout: {method: pair_plus, baseline: constant, group_size: 8}
  groups_of_2: {method: rloo, group_size: 2}
  groups_of_4: {method: rloo, group_size: 4}
  groups_of_8: {method: rloo, group_size: 8}

generation: {max_tokens: 288}
training: {prompts: 8}
compute: {threads: 1}

audit:
  prompts: 2048
  # Four rollouts for each audited prompt.
  head_tokens: 1200000
  sweep: false
  extended: true
  arms:
    constant: {method: "config/reference/constant.py:Constant", grid: {baseline: [0.1, 0.2, 0.3, 0.4]}}
