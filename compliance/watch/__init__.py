"""Watch mode: records the calls that a project's tests make, and checks a few of each op.

scope      which ops belong to the watched package, and their names
patches    get between those ops and their callers
glances    let the calls through that a test has made before (a loop's by `shortcuts`)
recorder   decides which of the others to copy (with `traits`, `snapshot`, `freezing` and `journal`)
packing    carries the copies to another process (with `pickling`)
reducing   takes tensors and modules apart, for `freezing` and `pickling`
replay     makes descriptors of them
checking   runs the checks in workers
"""
