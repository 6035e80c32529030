"""A plain function. The fault: it reads a tensor's value as a Python number."""

from opinfo import OpInfo, SampleInput


def clip_norm(x, limit):
    norm = x.norm()
    return x * (limit / norm) if norm > limit else x


def repaired_clip_norm(x, limit):
    return x * (limit / x.norm()).clamp(max=1)


def samples(make):
    yield SampleInput(make(4), limit=0.1)
    yield SampleInput(make(2, 3), limit=100.0)


faulty = OpInfo("clip_norm", clip_norm, sample_inputs=samples)
repaired = OpInfo("repaired_clip_norm", repaired_clip_norm, sample_inputs=samples)
