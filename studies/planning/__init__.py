"""From a study to the list of its runs."""
