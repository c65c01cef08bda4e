"""What every other folder shares. It imports none of them."""
