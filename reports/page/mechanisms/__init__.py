"""The sections on the probes that decode or edit activations."""
