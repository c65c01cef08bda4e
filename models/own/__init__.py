"""Models that a user hands over, or builds in a function."""
