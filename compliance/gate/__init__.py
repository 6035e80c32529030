"""The gate: a project's settings and expected failures, applied to results.

Every entry point takes the same steps, and so gives the same verdicts:

    config = find_config()                  # gate.config; imports no torch
    gate = Gate(config, ops)                # gate.verdicts
    options = config.options(seed=seed)
    for result in run_checks(op, checks_for(op, selected or config.checks), options):
        gate.judge(result)
"""
