"""Watch mode: records the calls that a project's tests make, and checks a few of each op.

`patches` get between the ops in `scope` and their callers, and let through a call whose
`fingerprint` is known. The `recorder` reads the `traits` of any other, and gives the `journal` a
`recording` if it wants one. After the tests, `packing` carries those to workers for `replay`.
"""
