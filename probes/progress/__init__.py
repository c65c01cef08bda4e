"""Measures of a model's progress that need no label and no later checkpoint."""
