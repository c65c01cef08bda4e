"""Next-token tasks with structure at many scales: a random grammar, and real text."""
