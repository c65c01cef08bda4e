"""How two groups of runs differ: the values of a swept key, or two studies."""
