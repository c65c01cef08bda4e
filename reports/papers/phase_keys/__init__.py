"""The experiments on the phase-keyed model, from habr.com/en/articles/1000538."""
