"""The exception for a mistake in a descriptor."""


class DescriptorError(ValueError):
    """A descriptor is wrong. The message names the op and the field."""
