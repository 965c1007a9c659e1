name: seamproof
description: Check a streaming speech engine's decode path against bit-exact oracles.

inputs:
  target:
    description: What to check. The default is the checked-out source tree.
    default: .
  against:
    description: An earlier target, such as .@origin/main. With it, only what is new or worse fails the job.
    default: ""
  args:
    description: More options for the command, separated by spaces.
    default: --profile ci
  out:
    description: The run folder.
    default: seamproof-run
  reuse:
    description: Keep each run in the repository's cache, and run again only what has changed since.
    default: "true"

outputs:
  status:
    description: 0 nothing wrong, 1 a finding, 2 could not check.
    value: ${{ steps.gate.outputs.status }}

runs:
  using: composite
  steps:
    - name: Name the caches
      id: cache
      shell: bash
      env:
        QUESTION: ${{ inputs.target }} ${{ inputs.args }} ${{ inputs.out }} ${{ github.job }} ${{ toJSON(matrix) }}
      run: |
        machine="$RUNNER_OS $RUNNER_ARCH $(python --version) $(command -v nvidia-smi || true)"
        name="seamproof-$(sha256sum <<<"$machine $QUESTION" | cut -c 1-16)"
        packages=$(cat - "$GITHUB_ACTION_PATH"/{constraints.txt,pyproject.toml} <<<"$machine" | sha256sum | cut -c 1-16)
        {
          echo "name=$name"
          echo "folder=$RUNNER_TEMP/$name"
          echo "packages=seamproof-packages-$packages"
        } >>"$GITHUB_OUTPUT"
    - name: Restore the packages
      id: packages
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/seamproof-packages
        key: ${{ steps.cache.outputs.packages }}
    - name: Install seamproof
      shell: bash
      env:
        UV_CACHE_DIR: ${{ runner.temp }}/seamproof-packages
      run: bash "$GITHUB_ACTION_PATH/scripts/install.sh"
    # Now, before the target's code has run.
    - name: Keep the packages
      if: steps.packages.outputs.cache-hit != 'true' && github.event_name != 'pull_request_target'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/seamproof-packages
        key: ${{ steps.cache.outputs.packages }}
    # No key is used twice, so this restores the branch's latest run, or else the base branch's.
    - name: Restore an earlier run
      id: restore
      if: inputs.reuse == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.cache.outputs.folder }}
        key: ${{ steps.cache.outputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.cache.outputs.name }}-
    - name: Check
      id: gate
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        AGAINST: ${{ inputs.against }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ inputs.out }}
        KEPT: ${{ inputs.reuse == 'true' && steps.cache.outputs.folder || '' }}
      run: bash "$GITHUB_ACTION_PATH/scripts/gate.sh"
    # A red run is worth keeping too. Under pull_request_target, a stranger's code would write the base branch's cache.
    - name: Keep this run
      if: ${{ !cancelled() && steps.gate.outputs.kept == 'true' && github.event_name != 'pull_request_target' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.cache.outputs.folder }}
        key: ${{ steps.restore.outputs.cache-primary-key }}
