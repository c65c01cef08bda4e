"""The command line."""

INTERRUPTED = "interrupted: run the same command to go on"
