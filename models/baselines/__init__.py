"""Models without attention: MLPs, a CNN, and no model at all."""
