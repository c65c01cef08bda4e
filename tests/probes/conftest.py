"""A transformer with hand-set weights, whose circuit is known by construction.

A hides u, and also w, which the answer does not depend on. In layer 0, head 1 copies the context to the read-out
and head 2 copies u and w. Layer 1's MLP looks the answer up from the context, u and v. Nothing else has weights.
"""

from itertools import product

import pytest
import torch

from reachlens.models.transformer.transformer import Transformer, TransformerOptions
from reachlens.tasks.alien.alien import Fixed, FixedOptions

P = 5
WIDTH, HEAD = 64, 16
# Where each thing starts in the residual stream. OWN is what only a symbol's identity would tell.
POSITION, CONTEXT, U, W, V, READ_CONTEXT, READ_U, READ_W, ANSWER, OWN = 0, 3, 5, 10, 15, 20, 22, 27, 32, 37


class Planted(Fixed):
    def draw_hidden(self, rng):
        a, b = (torch.from_numpy(rng.permutation(size)) for size in (self.options.n_a, self.options.n_b))
        return {"u": a % P, "w": a // P % P}, {"v": b % P}


def build_circuit(seed):
    task = Planted(FixedOptions(n_a=50, n_b=25, modulus=P), seed)
    architecture = Transformer(TransformerOptions(d_model=WIDTH, norm="none", d_mlp=2 * P * P), task)
    weights = {name: torch.zeros_like(weight) for name, weight in architecture.initial_weights(0).items()}
    embed, (a, b) = weights["embed.weight"], task.constituents
    embed[task.alphabets[0], CONTEXT + torch.arange(2)] = 1
    for slot, name, start in ((a, "u", U), (a, "w", W), (b, "v", V)):
        embed[task.alphabets[slot.position], start + slot.hidden[name]] = 1
    own = torch.randn(task.n_tokens - 2, WIDTH - OWN, generator=torch.Generator().manual_seed(seed))
    embed[torch.cat(task.alphabets[1:]), OWN:] = 0.25 * own
    weights["pos_embed.weight"][:, POSITION : POSITION + 3] = torch.eye(3)

    q, k, v, o = (weights[f"blocks.0.attn.{name}.weight"] for name in "qkvo")
    for head, looks_at, start, copy, size in ((1, 0, CONTEXT, READ_CONTEXT, 2), (2, 1, U, READ_U, 2 * P)):
        first = head * HEAD
        # The read-out looks at its target. The earlier positions look where this head finds nothing.
        q[first, POSITION + 2] = k[first, POSITION + looks_at] = 15
        q[first + 1, POSITION + 1] = k[first + 1, POSITION + 1 - looks_at] = 15
        v[first : first + size, start : start + size] = o[copy : copy + size, first : first + size] = torch.eye(size)

    every = task.splits["train"]
    for neuron, (c, u, x) in enumerate(product(range(2), range(P), range(P))):
        weights["blocks.1.mlp.in.weight"][neuron, [READ_CONTEXT + c, READ_U + u, V + x]] = 1
        like = (every.latents["context"] == c) & (every.latents["u"] == u) & (every.latents["v"] == x)
        weights["blocks.1.mlp.out.weight"][ANSWER + every.labels[like][0], neuron] = 1
    weights["blocks.1.mlp.in.bias"][:] = -2
    weights["unembed.weight"][:, ANSWER : ANSWER + P] = 10 * torch.eye(P)
    return architecture.build(weights), task


@pytest.fixture(scope="session")
def circuit():
    return build_circuit
