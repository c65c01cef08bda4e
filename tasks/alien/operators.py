"""Arithmetic modulo a prime, and families of operators on two hidden values, each as its table of answers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from ...core.errors import InputError

Family = Literal["product", "polynomial", "rational", "group", "table"]


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, number))


def inverses(prime: int) -> Int[Tensor, " residue"]:
    """With 0 for the inverse of 0, so that division has an answer everywhere."""
    return torch.tensor([0, *(pow(residue, -1, prime) for residue in range(1, prime))])


def powers_of_generator(prime: int) -> Int[Tensor, " exponent"]:
    """Every residue but 0, in the order of the powers of the least primitive root."""
    cycles = ([pow(base, exponent, prime) for exponent in range(prime - 1)] for base in range(1, prime))
    return torch.tensor(next(cycle for cycle in cycles if len(set(cycle)) == prime - 1))


@dataclass(frozen=True)
class Operator:
    answers: Int[Tensor, "context u v"]
    law: str
    lawful: bool = True
    """False where no answer says anything about that of other hidden values."""


def _product(modulus: int, degree: int, rng: np.random.Generator) -> Operator:
    u, v = torch.from_numpy(np.indices((modulus, modulus)))
    law = f"u·v in context 0 and u·(2v + 3) + 5 in context 1, mod {modulus}"
    return Operator(torch.stack([u * v, u * (2 * v + 3) + 5]) % modulus, law)


def _polynomial(modulus: int, degree: int, rng: np.random.Generator) -> Operator:
    """No coefficient is zero, so the degree is the one asked for."""
    powers = torch.tensor([[pow(value, power, modulus) for value in range(modulus)] for power in range(degree + 1)])
    terms = [powers[i, :, None] * powers[j] for i in range(degree + 1) for j in range(degree + 1 - i)]
    coefficients = torch.from_numpy(rng.integers(1, modulus, (len(terms), 2, 1, 1)))
    law = f"a random polynomial in u and v of degree {degree}, another in each context, mod {modulus}"
    return Operator((coefficients * torch.stack(terms)[:, None]).sum(0) % modulus, law)


def _rational(modulus: int, degree: int, rng: np.random.Generator) -> Operator:
    if not is_prime(modulus):
        raise InputError(f"task.modulus: {modulus} is not prime, and a rational map divides by residues; use a prime")
    u, v = torch.from_numpy(np.indices((modulus, modulus)))
    k, n = (torch.from_numpy(rng.permutation(modulus)[:2]).view(2, 1, 1) for _ in range(2))
    law = f"(u·v + k) / (u + v + n), or 0 at a pole, with another k and n in each context, mod {modulus}"
    return Operator((u * v + k) * inverses(modulus)[(u + v + n) % modulus] % modulus, law)


def _group(modulus: int, degree: int, rng: np.random.Generator) -> Operator:
    """The symmetries of a polygon. Element 2i + f is i turns, after a reflection if f is 1."""
    sides = modulus // 2
    if sides < 3:
        raise InputError(f"task.modulus: no group of {modulus} elements or fewer is non-abelian; use 6 or more")
    u, v = torch.from_numpy(np.indices((2 * sides, 2 * sides)))
    times = 2 * ((u // 2 + (1 - 2 * (u % 2)) * (v // 2)) % sides) + (u + v) % 2
    law = f"u·v in context 0 and v·u·r in context 1, in the dihedral group of {2 * sides} elements, where r is one turn"
    return Operator(torch.stack([times, times[times.T, 2]]), law)


def _table(modulus: int, degree: int, rng: np.random.Generator) -> Operator:
    law = f"one of {modulus} classes, drawn at random for each u, v and context"
    return Operator(torch.from_numpy(rng.integers(modulus, size=(2, modulus, modulus))), law, lawful=False)


OPERATORS = {"product": _product, "polynomial": _polynomial, "rational": _rational, "group": _group, "table": _table}
