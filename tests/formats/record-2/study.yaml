# format_version 2
study: smollm2
seeds: [10, 11, 12]
arms:
  pair: {monitor: evidence, prefix_tokens: 4}
  pair_plus: {candidates: 2, history: true}
  grpo: {}
  single_rollout: {method: pair_plus, baseline: constant}
contrast: [pair, grpo]
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: {source: config/smollm2/train.jsonl, kind: text}
  benchmarks:
    words: {source: config/smollm2/test.jsonl, kind: text}
  drop_overlap: false
  chat_template: false
grading: {reward: 'config/smollm2/problems.py:last_number'}
generation: {max_tokens: 20, temperature: 0.6}
training: {budget_tokens: 5000, prompts: 2, group_size: 8, learning_rate: 1.0e-05}
evaluation:
  fractions: [0.5, 1.0]
  temperature: 0.6
audit:
  prompts: 40
  head_tokens: 3000
  arms:
    groups_of_2: {method: rloo, prompts: 8, group_size: 2}
    groups_of_4: {method: rloo, prompts: 4, group_size: 4}
    groups_of_8: {method: rloo}
  sweep: false
  prefix_tokens: 4
