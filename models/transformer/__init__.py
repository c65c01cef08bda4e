"""The tiny transformer, and its tuned path: the same function with its gradients written out."""
