"""Tasks whose batches are freshly drawn, and whose loss may be at many positions."""
