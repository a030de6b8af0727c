# A first study of Qwen3-1.7B, forecast at under 100 GPU-hours.
# Run qwen3-pilot and `pair plan` first.
#
# It settles, for the starting model on competition maths:
# - whether PAIR leaves less gradient noise per token than full groups, smaller groups and its own
#   shuffled predictions, and how well its heads predict a reward from 256 tokens (the audit);
# - how long a step of PAIR takes, compared with GRPO and with plain groups of half the size;
# - whether PAIR and GRPO differ by the paper's 4.2 points after 40 steps.
#
# It cannot settle the paper's lead of 1.2 points over DUET, or what happens in a long run. Forty
# steps may barely change any arm's model, and then equal accuracy says little. See docs/qwen3.md.
study: qwen3-first
seeds: [0, 1, 2, 3]
contrast: [pair, grpo]
effect_points: 4.2

arms:
  # The paper reports 0.49 of GRPO's tokens.
  pair: {token_share: 0.49}
  # Half of GRPO's rollouts, each on a prompt of its own.
  pair_plus: {group_size: 8}
  grpo: {}
  # A control (simple baseline) with no allocation: the same loss and number of steps as PAIR, and
  # about as many tokens.
  half_groups: {method: rloo, group_size: 8}

model:
  name: Qwen/Qwen3-1.7B

data:
  train: {source: dapo_math_17k, limit: 4096}
  # Only large sets: a small one counts equally in the average, and its noise would hide the
  # difference between arms.
  benchmarks:
    math500: {source: math500}
    olympiadbench: {source: olympiadbench, limit: 675}
  max_prompt_tokens: 2048
  thinking: false

generation:
  engine: vllm
  max_tokens: 8192

training:
  budget_steps: 40
  prompts: 32
  group_size: 16
  learning_rate: 1.0e-6
  mismatch_cap: 2.0

heads:
  # With a budget in steps, this is a share of the tokens that full groups would use if responses
  # averaged half of max_tokens. If they average a quarter, it is 5% of GRPO's tokens.
  budget_share: 0.025

evaluation:
  fractions: [1.0]
  samples: 2

audit:
  prompts: 1024
  head_tokens: 5000000
  sweep: false
  arms:
    pair_batch: {method: pair, token_share: 0.49, budget: batch}
    pair_shuffled: {method: pair, token_share: 0.49, shuffle: true}
    small_groups: {method: rloo, prompts: 128, group_size: 4}
    single_rollout: {method: pair_plus, baseline: constant}

compute:
  device: cuda
  ranks: 4
  threads: 4
  activation_checkpointing: true
  micro_batch_tokens: 16384
  engine_memory: 0.45

cluster:
  hours: {train: 3, heads: 2, generate: 2, freeze: 8, replay: 8}
  memory_gb: {train: 160, heads: 48, generate: 48, freeze: 64, replay: 64}
