"""What the probes that decode or edit activations found."""
