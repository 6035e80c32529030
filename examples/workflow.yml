# Copy this to .github/workflows/compliance.yml, and change the two marked steps.
name: Compliance

on:
  pull_request:
  push:
    branches: [main]

permissions:
  actions: read # for the SARIF upload from a private repository
  contents: read
  security-events: write # for the SARIF upload

jobs:
  compliance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # Change: install your project, with the torch that you want checked.
      - run: python -m pip install torch==2.13.0

      # Change: `uses` to OWNER/composite-compliance@REF, and `scan` to your package.
      # With `scan` in [tool.compliance], leave out `with`.
      - id: compliance
        uses: ./
        with:
          scan: mylib
          args: --under all --timeout 120

      - if: ${{ !cancelled() && steps.compliance.outputs.report-directory }}
        uses: actions/upload-artifact@v5
        with:
          name: compliance-reports
          path: ${{ steps.compliance.outputs.report-directory }}

      # Needs code scanning to be enabled for the repository.
      - if: ${{ !cancelled() && hashFiles('compliance-reports/report.sarif') }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: compliance-reports/report.sarif
          category: compliance
