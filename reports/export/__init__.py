"""A study's findings, flips and curves as tables for a paper."""
