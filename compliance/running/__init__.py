"""From targets to results: loading descriptors, selecting among them, and worker processes."""
