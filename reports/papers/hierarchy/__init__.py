"""Cagnetta and Wyart's (2024) predictions for hierarchical data and for text."""
