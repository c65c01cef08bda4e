"""A pretrained language model that learns a task's invented tokens."""
