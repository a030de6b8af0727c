# What sequential.py simulates: a pilot study of 25 arms on the two-digit task, with eight seeds.
# Each run's final accuracy is given as its correct answers of 384.
correct:
  grpo: [320, 281, 250, 363, 331, 292, 354, 325]
  pair: [179, 207, 192, 198, 197, 214, 197, 207]
  pair_batch: [195, 182, 195, 210, 191, 212, 197, 182]
  pair_uniform: [182, 204, 201, 221, 195, 200, 207, 210]
  dppo: [252, 212, 288, 236, 329, 270, 268, 322]
  vip: [199, 187, 228, 197, 216, 214, 217, 214]
  hora: [236, 251, 211, 247, 309, 229, 243, 297]
  vigor: [263, 247, 310, 285, 245, 264, 321, 264]
  duet: [226, 211, 219, 194, 190, 204, 208, 203]
  greso: [222, 255, 251, 297, 258, 257, 259, 235]
  arrol: [201, 202, 225, 252, 211, 196, 201, 203]
  reinforce_ada: [204, 208, 224, 224, 218, 225, 222, 212]
  pair_plus: [367, 372, 317, 370, 306, 367, 350, 255]
  pair_plus_third: [236, 288, 347, 345, 322, 346, 231, 366]
  half_group: [0, 252, 252, 315, 257, 231, 266, 302]
  half_prompts: [214, 195, 261, 0, 234, 214, 265, 238]
  single_rollout: [283, 343, 312, 303, 333, 335, 367, 355]
  half_group_pair_loss: [216, 254, 224, 226, 247, 253, 254, 241]
  dppo_pair_loss: [208, 260, 296, 314, 262, 230, 267, 236]
  vigor_pair_loss: [227, 263, 224, 261, 229, 217, 271, 217]
  pair_batch_grpo_rate: [186, 233, 210, 232, 0, 172, 195, 232]
  duet_grpo_rate: [203, 172, 190, 203, 219, 231, 231, 126]
  vigor_exact: [226, 247, 234, 258, 215, 255, 234, 212]
  reinforce_ada_uncapped: [194, 190, 213, 196, 198, 114, 187, 212]
  pair_standardised: [191, 204, 196, 210, 207, 207, 189, 188]
contrasts:
  - {arm: pair, against: grpo, test: non_inferiority, margin_points: 5}
  - {arm: pair_batch, against: grpo, test: non_inferiority, margin_points: 5}
  - {arm: pair_batch, against: pair_uniform}
  - {arm: pair_batch, against: half_group}
  - {arm: pair_batch, against: half_prompts}
  - {arm: pair_batch, against: single_rollout}
  - {arm: pair_batch, against: duet}
  - {arm: pair_plus_third, against: grpo, test: non_inferiority, margin_points: 5}
  - {arm: pair_plus, against: single_rollout}
