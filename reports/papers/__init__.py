"""Published experiments that are reproduced, each with its reference figures."""
