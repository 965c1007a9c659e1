#!/usr/bin/env bash
# The GitHub Action's main step: run the gate, then add its summary and annotations to the job.
# KEPT, if it is set, is the action's own folder that is carried from one job to the next.
set -uo pipefail

keep() {
    rm -rf "$KEPT" && mkdir -p "$KEPT" || return
    for name in findings earlier reuse result.json; do
        if [ -e "$OUT/$name" ]; then cp -R "$OUT/$name" "$KEPT/" || return; fi
    done
}

read -r -d '' -a options <<<"$ARGS"
if [ -n "$AGAINST" ]; then command=(compare "$AGAINST" "$TARGET"); else command=(check "$TARGET"); fi
if [ -d "${KEPT:-}" ]; then command+=(--reuse "$KEPT"); fi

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
    if [ -n "${KEPT:-}" ] && keep; then echo "kept=true" >>"$GITHUB_OUTPUT"; fi
else
    echo "### seamproof could not check; the log says why" >>"$GITHUB_STEP_SUMMARY"
    echo "::error title=seamproof::could not check; the log says why"
fi
rm "$started"
echo "status=$status" >>"$GITHUB_OUTPUT"
exit "$status"
