"""The one walk over a call: it finds the tensors, names them, and puts others in their place."""
