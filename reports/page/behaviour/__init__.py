"""The sections on the data, the outputs and the runs."""
