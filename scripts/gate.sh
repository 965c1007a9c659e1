#!/usr/bin/env bash
# The GitHub Action's one step: run the gate, then add its summary and annotations to the job.
set -uo pipefail

read -r -d '' -a options <<<"$ARGS"
if [ -n "$AGAINST" ]; then command=(compare "$AGAINST" "$TARGET"); else command=(check "$TARGET"); fi

# The log repeats what the target said, and that must not be read as workflow commands.
pause="seamproof-$RANDOM$RANDOM$RANDOM"
started=$(mktemp)
echo "::stop-commands::$pause"
seamproof "${command[@]}" "${options[@]}" --out "$OUT"
status=$?
echo "::$pause::"

if [ "$OUT/result.json" -nt "$started" ]; then
    cat "$OUT/summary.md" >>"$GITHUB_STEP_SUMMARY"
    seamproof report "$OUT" --annotations
else
    echo "### seamproof could not check; the log says why" >>"$GITHUB_STEP_SUMMARY"
    echo "::error title=seamproof::could not check; the log says why"
fi
rm "$started"
echo "status=$status" >>"$GITHUB_OUTPUT"
exit "$status"
