"""From a CSV file of training logs to a results folder."""
