"""The parts of the repair that gives an `autograd.Function` a `setup_context`."""
