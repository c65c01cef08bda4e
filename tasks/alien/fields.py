"""Arithmetic modulo a prime."""

import torch
from jaxtyping import Int
from torch import Tensor


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, number))


def inverses(prime: int) -> Int[Tensor, " residue"]:
    """With 0 for the inverse of 0, so that division has an answer everywhere."""
    return torch.tensor([0, *(pow(residue, -1, prime) for residue in range(1, prime))])


def powers_of_generator(prime: int) -> Int[Tensor, " exponent"]:
    """Every residue but 0, in the order of the powers of the least primitive root."""
    cycles = ([pow(base, exponent, prime) for exponent in range(prime - 1)] for base in range(1, prime))
    return torch.tensor(next(cycle for cycle in cycles if len(set(cycle)) == prime - 1))
