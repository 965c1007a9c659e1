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

outputs:
  status:
    description: 0 nothing wrong, 1 a finding, 2 could not check.
    value: ${{ steps.gate.outputs.status }}

runs:
  using: composite
  steps:
    - name: Install seamproof
      shell: bash
      run: python -m pip install --quiet "${GITHUB_ACTION_PATH}[proof]"
    - name: Check
      id: gate
      shell: bash
      env:
        TARGET: ${{ inputs.target }}
        AGAINST: ${{ inputs.against }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ inputs.out }}
      run: bash "$GITHUB_ACTION_PATH/scripts/gate.sh"
