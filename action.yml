name: Composite compliance
description: Checks that PyTorch ops still work when some of their tensors are subclasses.

inputs:
  targets:
    description: Files, folders or modules to check. By default, those in [tool.compliance].
    default: ""
  args:
    description: More options for `compliance check`, quoted as in a shell. Nothing is expanded.
    default: ""
  python:
    description: The Python that has pip, torch and the project under test installed.
    default: python
  working-directory:
    description: The folder to run in.
    default: .
  report-directory:
    description: Where to write report.json, .xml, .sarif, .md and .html, from the working directory.
    default: compliance-reports

outputs:
  report-directory:
    description: The absolute path of the folder with the reports.
    value: ${{ steps.check.outputs.report-directory }}

runs:
  using: composite
  steps:
    - id: install
      name: Install composite-compliance
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        if ! version=$("$PYTHON" -c 'from importlib.metadata import version; print(version("torch"))'); then
          echo "::error title=compliance::Install torch before this step, or set the python input."
          exit 2
        fi
        # Pinned to what is there, so that pip fails rather than replace a torch that is too old.
        echo "torch==$version" > "$RUNNER_TEMP/compliance-constraints.txt"
        "$PYTHON" -m pip install --quiet \
          --constraint "$RUNNER_TEMP/compliance-constraints.txt" "$GITHUB_ACTION_PATH"

    - id: check
      name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        TARGETS: ${{ inputs.targets }}
        ARGS: ${{ inputs.args }}
        REPORTS: ${{ inputs.report-directory }}
      run: |
        folder=$("$PYTHON" -c 'import os; print(os.path.abspath(os.environ["REPORTS"]))')
        echo "report-directory=$folder" >> "$GITHUB_OUTPUT"
        # xargs splits words and honours quotes, but unlike eval it runs and expands nothing.
        if ! printf '%s\n' "$TARGETS" "$ARGS" | xargs printf '%s\0' > "$RUNNER_TEMP/compliance-words"; then
          echo "::error title=compliance::The targets or args input has an unclosed quote."
          exit 2
        fi
        words=(
          --json "$folder/report.json" --junit "$folder/report.xml" --sarif "$folder/report.sarif"
          --markdown "$folder/report.md" --html "$folder/report.html"
        )
        if [[ "$TARGETS$ARGS" =~ [^[:space:]] ]]; then
          while IFS= read -r -d '' word; do words+=("$word"); done < "$RUNNER_TEMP/compliance-words"
        fi
        "$PYTHON" -m compliance check "${words[@]}"
