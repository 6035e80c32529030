name: Composite compliance
description: Checks that PyTorch code still works under vmap, DTensor, torch.compile and the like.

inputs:
  targets:
    description: Files, folders or modules of descriptors. By default, those in [tool.compliance].
    default: ""
  scan:
    description: Packages to scan. With neither this nor `targets`, the settings decide.
    default: ""
  args:
    description: More options for `compliance check` and `scan`, quoted as in a shell. Nothing is expanded.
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
  cache:
    description: Whether to keep results between runs, in GitHub's cache.
    default: "true"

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

    - id: settings
      name: Read the settings
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        TARGETS: ${{ inputs.targets }}
        SCAN: ${{ inputs.scan }}
        ARGS: ${{ inputs.args }}
      run: '"$PYTHON" -m compliance.cli.action >> "$GITHUB_OUTPUT"'

    - id: restore
      if: ${{ inputs.cache == 'true' }}
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.settings.outputs.cache }}
        key: ${{ steps.settings.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.settings.outputs.key }}-

    - id: check
      name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        TARGETS: ${{ inputs.targets }}
        SCAN: ${{ inputs.scan }}
        ARGS: ${{ inputs.args }}
        REPORTS: ${{ inputs.report-directory }}
      run: |
        folder=$("$PYTHON" -c 'import os; print(os.path.abspath(os.environ["REPORTS"]))')
        echo "report-directory=$folder" >> "$GITHUB_OUTPUT"
        commands=$("$PYTHON" -c 'from compliance.cli import action; print(*action.commands())')

        # Runs a command on some targets, and writes its reports under a name.
        gate() {
          # xargs splits words and honours quotes, but unlike eval it runs and expands nothing.
          if ! printf '%s\n' "$2" "$ARGS" | xargs printf '%s\0' > "$RUNNER_TEMP/compliance-words"; then
            echo "::error title=compliance::The targets, scan or args input has an unclosed quote."
            exit 2
          fi
          local words=(
            --json "$folder/$3.json" --junit "$folder/$3.xml" --sarif "$folder/$3.sarif"
            --markdown "$folder/$3.md" --html "$folder/$3.html"
          )
          if [[ "$2$ARGS" =~ [^[:space:]] ]]; then
            while IFS= read -r -d '' word; do words+=("$word"); done < "$RUNNER_TEMP/compliance-words"
          fi
          "$PYTHON" -m compliance "$1" "${words[@]}" || status=$?
        }

        status=0
        case "$commands" in
          check) gate check "$TARGETS" report ;;
          scan) gate scan "$SCAN" report ;;
          *) gate check "$TARGETS" report; gate scan "$SCAN" scan ;;
        esac
        exit "$status"

    # Also after a failed gate, so that the commit which repairs it is quick.
    - id: save
      if: ${{ !cancelled() && inputs.cache == 'true' && steps.restore.outputs.cache-primary-key }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.settings.outputs.cache }}
        key: ${{ steps.restore.outputs.cache-primary-key }}
