# Do the savings hold on a pretrained model? It sometimes solves these word problems, whose prompts
# are longer than their answers. It needs a download.
study: smollm2
seeds: [70, 71, 72]
max_seeds: 10
effect_points: 5
# Thirty runs would keep 45 GiB for a later stage, which this study does not have.
extendable: false

contrasts:
  plus_beats_grpo: {arm: pair_plus, against: grpo}
  plus_saves_seconds: {arm: pair_plus, against: grpo, test: saving, cost: seconds}
  pair_beats_grpo: {arm: pair, against: grpo}

arms:
  grpo: {}
  pair: {prefix_tokens: 4, monitor: evidence}
  pair_plus: {}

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

audit: {enabled: false}
