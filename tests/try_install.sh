#!/usr/bin/env bash
# Installs the last commit into a fresh environment outside the checkout, from a wheel and then from a git URL,
# and uses it as a new user would.
#
#     tests/try_install.sh FOLDER_OF_CELEBA
set -euo pipefail
celeba=$(realpath "$1")
repository=$(realpath "$(dirname "$0")/..")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
python3 -m venv environment
. environment/bin/activate
git clone --quiet "$repository" clone
pip wheel --quiet --no-deps ./clone
rm -rf clone

for package in ./multiceleba-*.whl "git+file://$repository"; do
  pip uninstall --quiet --yes multiceleba
  pip install --quiet "$package"
  work=$(mktemp -d -p .)
  (
    cd "$work"
    export MULTICELEBA_HOME=$PWD/root
    multiceleba demo | tail -1
    multiceleba build --source "$celeba" --ids sample >/dev/null
    for seed in 0 1 2; do
      multiceleba train --preset quick --resolution 32 --steps 6 --batch-size 32 --seed $seed >/dev/null
    done
    multiceleba evaluate runs/*/predictions-test.csv --against moo | grep unbiased
    multiceleba leaderboard add runs/* --name moo
    multiceleba leaderboard check
    multiceleba leaderboard show --out board.html
  )
  echo "$package works."
done
