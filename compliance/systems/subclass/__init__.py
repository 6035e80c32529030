"""A user's own subclass as a system: `ops` runs any descriptor with it, `protocol` our probes."""
