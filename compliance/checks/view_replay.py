"""The `view_replay` check: an output that is a view can be made again from a new base."""

import torch

from compliance import private
from compliance.calls.copies import Copier
from compliance.calls.fatal import raise_if_fatal
from compliance.calls.layouts import is_dense
from compliance.checks.base import Check
from compliance.engine import plain, wording
from compliance.engine.causes import Cause
from compliance.engine.failures import Skip
from compliance.engine.phases import Forward, output_name
from compliance.engine.sample import Sample


class ViewReplay(Check):
    def examine(self, sample: Sample) -> None:
        requires_grad = plain.usable_grad(sample)
        with private.recording_views():
            values = Forward(sample, requires_grad).run().log.value
        views = {
            index: (output, base)
            for index, output in enumerate(plain.outputs_in(sample, values))
            if isinstance(output, torch.Tensor) and (base := private.base_of(output)) is not None
            if is_dense(output) and is_dense(base)
        }
        if not views:
            raise Skip("no output is a view of a dense tensor")
        for index, (view, base) in views.items():
            self.tally.runs += 1
            if problem := _replay_problem(view, base):
                message = f"replayed on a new base, {output_name(sample, index, values)}"
                self.report(sample, Cause("view-replay", f"{message} {problem}"), key=index)


def _replay_problem(view: torch.Tensor, base: torch.Tensor) -> str | None:
    (new_base,) = Copier([base])()
    try:
        replayed = private.replay_view(view, new_base)
    except Exception as error:
        raise_if_fatal(error)
        return f"raises {wording.first_line(error)}"
    if replayed is not new_base and private.base_of(replayed) is not new_base:
        return "is not a view of it"
    got = _metadata(replayed)
    for name, wanted in _metadata(view).items():
        if got[name] != wanted:
            return f"has {name} {got[name]}, not {wanted}"
    return None


def _metadata(tensor: torch.Tensor) -> dict[str, object]:
    return {
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "storage offset": tensor.storage_offset(),
        "dtype": tensor.dtype,
        "conjugate bit": tensor.is_conj(),
        "negative bit": tensor.is_neg(),
    }


CHECK = ViewReplay
