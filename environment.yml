# From the top of the checkout: conda env create --file environment.yml
# In a folder from `pair init`, first replace the dot in the last line by the checkout's path.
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
