"""Puts back the globals and class attributes that an op sets, so that they reach no other op.

That waits until all of the op's checks are over, so that what it sets up on first use is set up
only once. What it reaches through a closure alone may change, as a test's probes do.
"""

import argparse
import contextlib
import sys
import types
from collections.abc import Iterable, Iterator, Mapping

from compliance.calls.captured import put_back
from compliance.calls.kinds import FUNCTION, METHOD, MODULE, OBJECT, TENSOR
from compliance.calls.reach import Reach, bind, is_restored_module, namespace_of
from compliance.calls.walk import Node

# Code that names one of these can set a variable without naming it.
_INDIRECT = {"setattr", "globals", "vars", "__dict__"}
# These cannot be undone, and raise the second time. The flag that guards one must stay set.
_ONLY_ONCE = {
    *("library", "Library", "custom_op", "register_pytree_node", "register_dataclass"),
    *("init_process_group", "set_num_interop_threads", "set_start_method"),
}


@contextlib.contextmanager
def variables_put_back(values: Iterable[object]) -> Iterator[None]:
    """Those that the values' code can reach, and the lists, dicts and objects in them."""
    reach, module_count = Reach(values), len(sys.modules)
    kept = {name for names in reach.names if _ONLY_ONCE.intersection(names) for name in names}
    named = {name for names in reach.names for name in names}
    before = [(home, dict(namespace_of(home))) for home in reach.homes.values()]
    try:
        yield
    finally:
        for home, old in before:
            for name in _changed(old, namespace_of(home)) - kept:
                if name in named or (named & _INDIRECT and not name.startswith("__")):
                    with contextlib.suppress(Exception):  # a metaclass may refuse
                        bind(home, name, old)
        # A module that has entered itself in its package's registry is not imported again.
        imported = {name.partition(".")[0] for name in list(sys.modules)[module_count:]}
        if imported.isdisjoint(str(old.get("__name__")).partition(".")[0] for _, old in before):
            for node in _holders(reach, kept):
                with contextlib.suppress(Exception):
                    put_back(node, is_state=True)


def _changed(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    """An import adds the name of a submodule, which has to stay."""
    added = {it for it in new.keys() - old if not issubclass(type(new[it]), types.ModuleType)}
    return added | {name for name in old if name not in new or new[name] is not old[name]}


def _holders(reach: Reach, kept: set[str]) -> Iterator[Node]:
    """`Captured` sees to tensors and modules."""
    bound = {id(value) for (_, name), (_, value) in reach.bindings.items() if name not in kept}
    pending = [node for node in reach.nodes if id(node.value) in bound]
    seen = set()
    for node in pending:  # it grows on the way
        if node in seen or node.kind in (None, FUNCTION, METHOD, MODULE, TENSOR):
            continue
        seen.add(node)
        if not _is_a_librarys(node):
            yield node
            pending += [reach.nodes[index] for index in node.links.values()]


def _is_a_librarys(node: Node) -> bool:
    """Such as a queue or `os.environ`, whose attributes are only a part of its state."""
    if node.kind is not OBJECT or type(node.value) in (types.SimpleNamespace, argparse.Namespace):
        return node.value is sys.modules
    return not is_restored_module(type(node.value).__module__)
