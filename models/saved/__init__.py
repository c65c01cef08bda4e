"""Checkpoints that another program saved: finding their files, reading them, and fitting them to a model."""
