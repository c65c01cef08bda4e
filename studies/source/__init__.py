"""A study as its user wrote it: the file, `--set`, parts and plug-ins."""
