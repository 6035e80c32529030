# The scan imports your project and its torch, so the hook runs in your environment, not its own.
- id: compliance
  name: compliance scan
  description: Scans what `scan` in [tool.compliance] names, and reruns only what has changed.
  entry: compliance scan
  language: system
  pass_filenames: false
  always_run: true
  require_serial: true
