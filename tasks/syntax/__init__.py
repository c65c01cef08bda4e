"""The task `syntax`: judging an operation on three numbers, in two word orders."""
