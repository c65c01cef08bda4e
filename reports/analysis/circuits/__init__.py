"""What each head and MLP does. A head's index means nothing in another seed, so heads are matched by role."""
