# A pull request's files are anybody's. So this runs on `pull_request`, with no secret and a token that only
# reads, and none of the request's text reaches a shell.
name: Leaderboard and docs

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  site:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - name: Refuse entries that would not be shipped
        run: |
          if [ -e benchmarks/leaderboard ]; then
            echo "::error::Move the entries from benchmarks/leaderboard to multiceleba/board/shipped."
            exit 1
          fi
      - run: pip install -e ".[docs]"
      - run: mkdocs build --strict
      # The labels come from third parties' hosts, and CelebA's are for non-commercial research only. They are
      # neither cached nor uploaded. If they cannot be had, this fails. BAR has no download, and is not checked.
      - name: Download the labels, check the entries and write their pages
        run: python -m benchmarks.leaderboards site/leaderboards
      - uses: actions/upload-artifact@v6
        with:
          name: site
          path: site
