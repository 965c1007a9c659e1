#!/usr/bin/env bash
# The GitHub Action's install, into the Python on the path. What the job has installed already keeps its version, and
# whatever is missing gets the one that seamproof is tested with.
set -euo pipefail

root=$(dirname "$0")/..
pins=$(mktemp)
trap 'rm "$pins"' EXIT
python - "$root/constraints.txt" >"$pins" <<'PYTHON'
import sys
from importlib.metadata import distributions

for line in open(sys.argv[1]):
    if "==" in line and not any(distributions(name=line.partition("==")[0])):
        print(line, end="")
PYTHON

# torch's default build brings gigabytes of CUDA libraries.
if command -v nvidia-smi >/dev/null; then backend=auto; else backend=cpu; fi
python -m pip install --quiet --constraint "$pins" uv
python -m uv pip install --quiet --python "$(command -v python)" --torch-backend "$backend" --constraint "$pins" "${root}[proof]"
