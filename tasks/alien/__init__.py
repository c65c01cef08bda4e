"""Tasks of the form `[context, A, B]`, whose answer is arithmetic on what the symbols stand for."""
