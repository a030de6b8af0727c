# A few GPU-hours on four 80 GB GPUs: checks a cluster's set-up and measures each method's speed.
# The model, lengths, engine, batch and ranks are those of qwen3-1.7b. Too short to rank methods.
study: qwen3-pilot
seeds: [0]
contrast: [pair, duet]
ablations: false

arms:
  # The paper reports 0.49 of GRPO's tokens.
  pair: {token_share: 0.49}
  pair_plus: {}
  grpo: {}
  dppo: {skip_rate: 0.9}
  vip: {}
  hora: {}
  vigor: {}
  duet: {}

model:
  name: Qwen/Qwen3-1.7B

data:
  train: {source: dapo_math_17k, limit: 1024}
  benchmarks:
    math500: {source: math500, limit: 8}
    aime24: {source: aime24, limit: 8}
    amc23: {source: amc23, limit: 8}
    olympiadbench: {source: olympiadbench, limit: 8}
    # As many problems as in the full study, so that if its large test suites exceed the memory
    # limits, the pilot shows it first.
    livecodebench: {source: livecodebench, release: 5, start_date: "2024-08-01", limit: 300}
  max_prompt_tokens: 2048
  thinking: false

generation:
  engine: vllm
  max_tokens: 8192

training:
  budget_tokens: 3200000
  prompts: 32
  group_size: 16
  learning_rate: 1.0e-6
  mismatch_cap: 2.0

heads:
  budget_share: 0.1

evaluation:
  fractions: [1.0]
  samples: 1

audit:
  sweep: true
  prompts: 8
  head_tokens: 200000
  draws: 5000

compute:
  device: cuda
  ranks: 4
  threads: 4
  activation_checkpointing: true
  micro_batch_tokens: 16384
  engine_memory: 0.45

cluster:
  hours: {train: 1, heads: 1, generate: 1, freeze: 1, replay: 1}
  memory_gb: {train: 160, heads: 48, generate: 48, freeze: 48, replay: 48}
