"""A user's own task, model or probe: finding it, hashing it and sending it to a worker."""
