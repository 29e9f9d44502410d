# From this folder: conda env create -f environment.yml && conda activate cotarget
name: cotarget
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  # The versions of PyMC and the rest are stated once, in pyproject.toml.
  - pip:
      - .[test,notebooks]
