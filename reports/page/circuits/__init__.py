"""Sections on what each head and MLP does."""
