"""Jobs, the workers that do them, and what they need of the machine."""
