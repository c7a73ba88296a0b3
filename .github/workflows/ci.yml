name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - name: Lint, check types, and run the README's test command
        run: bash .ci/run

  lowest-versions:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - name: Install each library at its floor in pyproject.toml, and the tests' own tools at their newest
        run: |
          pip install uv
          uv venv
          uv pip install --resolution lowest-direct -e ".[slurm,tensorboard]"
          uv pip install pytest pytest-xdist markdown-it-py playwright
      - name: Run the tests
        run: .venv/bin/pytest
