"""The sections on forks."""
