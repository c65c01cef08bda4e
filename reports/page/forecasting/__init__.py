"""How well the flips could have been forecast."""
