"""The tuned path: the same transformer with repeated work removed and its gradients written out."""
