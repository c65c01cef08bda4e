"""Runs that go on from a checkpoint of another: the limit of any forecast, and tests of cause."""
