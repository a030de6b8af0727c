# The paper's comparison on Qwen3-4B, for 80 GB GPUs. Run qwen3-pilot and `pair plan` first.
# docs/qwen3.md says which settings are the paper's; most are our guesses.
study: qwen3-4b
seeds: [0, 1, 2]
# DUET is the strongest baseline in the paper's results.
contrast: [pair, duet]
# PAIR's lead over DUET in the paper. This study cannot detect it: see `pair plan --detect`.
effect_points: 1.4
ablations: false

arms:
  # The paper reports 0.49 of GRPO's tokens.
  pair: {token_share: 0.49}
  pair_plus: {}
  grpo: {}
  # This rate spends about half of GRPO's tokens per step, as the other allocators do by default.
  dppo: {skip_rate: 0.9}
  vip: {}
  hora: {}
  vigor: {}
  duet: {}
  # Three controls (simple baselines): PAIR's loss on full groups, the same number of rollouts
  # spread over more prompts, and PAIR with its predictions shuffled.
  rloo: {}
  small_groups: {method: rloo, prompts: 128, group_size: 4}
  pair_shuffled: {method: pair, token_share: 0.49, shuffle: true}
  # The control of pair_plus: one rollout for each prompt, with a constant baseline.
  single_rollout: {method: pair_plus, baseline: constant}

model:
  name: Qwen/Qwen3-4B

data:
  # Small enough for several epochs, since DPPO and DUET use a prompt's earlier results.
  train: {source: dapo_math_17k, limit: 1024}
  benchmarks:
    math500: {source: math500}
    aime24: {source: aime24}
    amc23: {source: amc23}
    # These two limits bound the cost of sets whose size is known only once they are fetched.
    olympiadbench: {source: olympiadbench, limit: 675}
    livecodebench: {source: livecodebench, release: 5, start_date: "2024-08-01", limit: 300}
  max_prompt_tokens: 2048
  thinking: false

generation:
  engine: vllm
  max_tokens: 8192

training:
  # Enough for 60 steps of full groups, even if every response reaches max_tokens.
  budget_tokens: 250000000
  prompts: 32
  group_size: 16
  learning_rate: 1.0e-6
  mismatch_cap: 2.0

heads:
  # Pretraining counts against PAIR. At the matched step, this adds 0.05 to its share of GRPO's
  # tokens if responses average 2,048.
  budget_share: 0.01

evaluation:
  fractions: [0.25, 0.5, 1.0]
  # Every arm reaches this step within its budget, however long its responses grow.
  matched_steps: 50
  samples: 4
  # Benchmarks count equally in the average, so the small ones cause most of its noise. They get
  # more samples.
  samples_by_benchmark: {aime24: 32, amc23: 32}

audit:
  sweep: true
  prompts: 128
  head_tokens: 5000000

compute:
  device: cuda
  ranks: 4
  threads: 4
  activation_checkpointing: true
  micro_batch_tokens: 16384
  engine_memory: 0.4

cluster:
  # Short enough to be scheduled soon. A job that needs longer saves its work and is retried.
  hours: {train: 12, heads: 12, generate: 12, freeze: 12, replay: 12}
  memory_gb: {train: 256, heads: 80, generate: 64, freeze: 80, replay: 80}
