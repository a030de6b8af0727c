# A real pretrained model, on word problems that it sometimes solves. It needs a download.
study: smollm2
seeds: [10, 11, 12]
contrast: [pair, grpo]

arms:
  pair: {prefix_tokens: 4, monitor: evidence}
  pair_plus: {history: true, candidates: 2}
  grpo: {}
  # The control (simple baseline) of pair_plus.
  single_rollout: {method: pair_plus, baseline: constant}

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: {source: config/smollm2/train.jsonl}
  benchmarks:
    words: {source: config/smollm2/test.jsonl}
  # The overlap filter is off because the problems share their wording and differ only in numbers.
  drop_overlap: false
  chat_template: false

grading:
  reward: config/smollm2/problems.py:last_number

generation:
  max_tokens: 20
  temperature: 0.6

training:
  budget_tokens: 5000
  prompts: 2
  group_size: 8
  learning_rate: 1.0e-5

evaluation:
  fractions: [0.5, 1.0]
  samples: 2
  temperature: 0.6

audit:
  prompts: 40
  head_tokens: 3000
  prefix_tokens: 4
  # Only the controls, since each further setting of pair_plus costs a backward pass per rollout.
  sweep: false
  arms:
    groups_of_2: {method: rloo, prompts: 8, group_size: 2}
    groups_of_4: {method: rloo, prompts: 4, group_size: 4}
    groups_of_8: {method: rloo}
