"""Probes that edit an activation, and watch what the output does."""
