"""Forecasts of when a run flips, and of which examples turn right."""
