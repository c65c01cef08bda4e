"""The sections on flips and leads."""
