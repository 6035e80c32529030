"""The pytest plugin. `hooks` is its entry point.

pytest loads it in every project, so `hooks`, `ledger` and `session` must not import torch.
"""
