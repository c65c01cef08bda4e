"""Typed records that cross from one folder to another. Their keys are stored in results folders, and never change."""
