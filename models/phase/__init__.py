"""The phase-keyed model of habr.com/en/articles/1000538, whose stream is rotated by keys."""
