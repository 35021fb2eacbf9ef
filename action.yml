name: rabbit-setup
description: Install rabbit-setup, lint a RabbitMQ topology, and show what a pull request changes.
inputs:
  path:
    description: The topology's file or folder.
    default: rabbit-setup
  strict:
    description: Fail on warnings too.
    default: "false"
  against:
    description: The commit to compare with. Empty for no comparison.
    default: ${{ github.event.pull_request.base.sha }}
outputs:
  plan:
    description: The path of the comparison as Markdown. Empty if there was none.
    value: ${{ steps.compare.outputs.plan }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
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
    - name: Lint
      shell: bash
      env:
        TOPOLOGY: ${{ inputs.path }}
        STRICT: ${{ inputs.strict }}
      run: |
        flags=(--format github)
        if [ "$STRICT" = true ]; then flags+=(--strict); fi
        rabbit-setup lint "${flags[@]}" -- "$TOPOLOGY"
    - name: Compare
      id: compare
      if: inputs.against != ''
      shell: bash
      env:
        TOPOLOGY: ${{ inputs.path }}
        AGAINST: ${{ inputs.against }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/rabbit-setup-plan.XXXXXX")
        git cat-file -e "$AGAINST^{commit}" 2> /dev/null || git fetch --quiet --depth 1 -- origin "$AGAINST"
        if git cat-file -e "$AGAINST:./$TOPOLOGY" 2> /dev/null; then
          git archive "$AGAINST" -- "$TOPOLOGY" | tar -x -C "$work"
          before="$work/$TOPOLOGY"
        else
          before="$work/empty.yml"
          touch "$before"
        fi
        rabbit-setup plan --against "$before" --format markdown -- "$TOPOLOGY" > "$work/plan.md"
        cat "$work/plan.md" >> "$GITHUB_STEP_SUMMARY"
        echo "plan=$work/plan.md" >> "$GITHUB_OUTPUT"
