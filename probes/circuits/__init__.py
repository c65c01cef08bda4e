"""What each head and MLP does: where it attends, what it adds to the logits, and whether it is needed."""
