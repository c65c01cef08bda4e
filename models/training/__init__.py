"""Training: its options, its stages, and the loop."""
