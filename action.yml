name: rabbit-setup
description: Install rabbit-setup, lint a RabbitMQ topology, and show what a pull request changes.
inputs:
  path:
    description: The topology's file or folder. auto is rabbit-setup.yml, else rabbit-setup/. Empty to install the command and no more.
    default: auto
  strict:
    description: Fail on warnings too.
    default: "false"
  against:
    description: The commit to compare with. Empty for no comparison.
    default: ${{ github.event.pull_request.base.sha }}
  environments:
    description: Names, each of which is reviewed in turn and fills in {environment} in the other inputs.
  overlays:
    description: Overlay files, one to a line.
  var-files:
    description: Variable files, one to a line.
  variables:
    description: NAME=VALUE, one to a line. The files may read these whatever the scope says, so give no secret here.
  scope:
    description: The file that limits what this topology may write, and the environment variables, addresses and files that it may use.
  allow-file:
    description: The file in which a pull request approves hazards.
outputs:
  plan:
    description: The path of the comparison as Markdown. Empty if there was none.
    value: ${{ steps.review.outputs.plan }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/rabbit-setup"
        "$RUNNER_TEMP/rabbit-setup/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        # Only the command goes on the path, so the job keeps its own Python.
        mkdir -p "$RUNNER_TEMP/rabbit-setup-bin"
        ln -sf "$RUNNER_TEMP/rabbit-setup/bin/rabbit-setup" "$RUNNER_TEMP/rabbit-setup-bin/"
        echo "$RUNNER_TEMP/rabbit-setup-bin" >> "$GITHUB_PATH"
    - name: Review
      id: review
      if: inputs.path != ''
      shell: bash
      env:
        TOPOLOGY: ${{ inputs.path }}
        STRICT: ${{ inputs.strict }}
        AGAINST: ${{ inputs.against }}
        ENVIRONMENTS: ${{ inputs.environments }}
        OVERLAYS: ${{ inputs.overlays }}
        VAR_FILES: ${{ inputs.var-files }}
        VARIABLES: ${{ inputs.variables }}
        SCOPE: ${{ inputs.scope }}
        ALLOW_FILE: ${{ inputs.allow-file }}
      run: |
        add() { # a flag for each line of an input
          while read -r line; do
            if [ -n "$line" ]; then flags+=("$1=${line//\{environment\}/$name}"); fi
          done <<< "$2"
        }
        if [ -n "$AGAINST" ] && ! git cat-file -e "$AGAINST^{commit}" 2> /dev/null; then
          git fetch --quiet --depth 1 -- origin "$AGAINST"
          AGAINST=$(git rev-parse FETCH_HEAD)
        fi
        plan=$(mktemp -d "$RUNNER_TEMP/rabbit-setup-plan.XXXXXX")/plan.md
        read -r -d '' -a names <<< "${ENVIRONMENTS//,/ }" || true
        strict=()
        if [ "$STRICT" = true ]; then strict=(--strict); fi
        status=0
        for name in "${names[@]:-}"; do
          flags=()
          add --overlay "$OVERLAYS"
          add --var-file "$VAR_FILES"
          add --var "$VARIABLES"
          add --scope "$SCOPE"
          topology=()
          if [ "$TOPOLOGY" != auto ]; then topology=("${TOPOLOGY//\{environment\}/$name}"); fi
          rabbit-setup lint --format github "${strict[@]}" "${flags[@]}" -- "${topology[@]}" || status=1
          if [ -z "$AGAINST" ]; then continue; fi
          add --allow-file "$ALLOW_FILE"
          if [ -n "$ALLOW_FILE" ]; then flags+=("--allow-since=$AGAINST"); fi
          if [ -n "$name" ]; then printf '\n## %s\n\n' "$name" >> "$plan"; fi
          rabbit-setup plan "--against-ref=$AGAINST" --format markdown "${flags[@]}" -- "${topology[@]}" >> "$plan" || status=1
        done
        if [ -n "$AGAINST" ]; then
          cat "$plan" >> "$GITHUB_STEP_SUMMARY"
          # Each environment's part fits a comment, but several may not.
          if [ "$(wc -c < "$plan")" -gt 65000 ]; then
            headings=$(grep '^##' "$plan")
            printf '%s\n\nThe rest is in the summary of the job.\n' "$headings" > "$plan"
          fi
          echo "plan=$plan" >> "$GITHUB_OUTPUT"
        fi
        exit "$status"
