"""Measuring a model while someone else's loop trains it."""
