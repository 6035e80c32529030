from compliance.numerics.agreement import difference as difference
