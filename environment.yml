# From the top of the checkout: conda env create --file environment.yml
name: pair
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - bubblewrap
  - pip
  - pip:
      - --editable .[slurm,vllm]
