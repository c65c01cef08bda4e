"""The transformer's forward and backward pass, along the routes of a prefix tree or of whole sequences."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from ..losses import Loss
from ..protocols import Config, Weights
from .layers import (
    Backward,
    MixBackward,
    Routed,
    Rows,
    Tape,
    activation,
    add_at,
    attend_to_stream,
    linear,
    norm,
    pick,
    take,
)
from .rotary import Rotary


@dataclass(frozen=True)
class Network(Config):
    """Its fields are those of TransformerLens's config. `d_mlp` is None when it is attention-only."""

    n_heads: int
    d_mlp: int | None
    act_fn: str
    normalization_type: str | None
    positional_embedding_type: str

    @property
    def is_rotary(self) -> bool:
        return self.positional_embedding_type == "rotary"

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The trained tensors, named and shaped as in the TransformerLens model's `state_dict()`."""
        d = self.d_model
        norm_parts = {"LN": ("weight", "bias"), "RMS": ("weight",), None: ()}[self.normalization_type]
        shapes: dict[str, tuple[int, ...]] = {"embed.weight": (self.d_vocab, d)}
        if not self.is_rotary:
            shapes["pos_embed.weight"] = (self.n_ctx, d)
        norms, maps = ["ln1"], {f"attn.{name}": (d, d) for name in "qkvo"}
        if self.d_mlp:
            norms.append("ln2")
            maps |= {"mlp.in": (self.d_mlp, d), "mlp.out": (d, self.d_mlp)}
        for layer in range(self.n_layers):
            shapes |= {f"blocks.{layer}.{name}.{part}": (d,) for name in norms for part in norm_parts}
            for name, shape in maps.items():
                shapes |= {f"blocks.{layer}.{name}.weight": shape, f"blocks.{layer}.{name}.bias": shape[:1]}
        shapes |= {f"ln_final.{part}": (d,) for part in norm_parts}
        return shapes | {"unembed.weight": (self.d_vocab_out, d)}

    def heads(self) -> Float[Tensor, "d head"]:
        return torch.eye(self.n_heads).repeat_interleave(self.d_model // self.n_heads, 0)

    def rotary(self, device: str, dtype: torch.dtype = torch.float32) -> Rotary | None:
        return Rotary.of(self.n_ctx, self.n_heads, self.d_model, device, dtype) if self.is_rotary else None

    def loss_and_gradients(self, tape: Tape, batch: Routed, loss: Loss) -> tuple[Float[Tensor, " run"], Weights]:
        _, stream, embed_back = self._embed(tape)
        backwards = [embed_back]
        for layer in range(self.n_layers):
            stream, back = self._block(tape, layer, stream, layer == self.n_layers - 1)
            backwards.append(back)
        logits, back = self._unembed(tape, stream)

        losses, gradient = loss.with_gradient(logits, batch.labels)
        gradient = back(gradient.div_(batch.divisors).to(logits.dtype))
        for back in reversed(backwards):
            gradient = back(gradient)
        return (losses.unsqueeze(-1) / batch.divisors).sum((1, 2)), tape.gradients

    def activations(self, tape: Tape) -> tuple[Float[Tensor, "run row cls"], list[Float[Tensor, "run node d"]]]:
        """The scored nodes' logits, and every node's token embedding and residual stream after each block."""
        tokens, stream, _ = self._embed(tape)
        streams = [tape.routes.expand(tokens, scored_only=False)[0]]
        for layer in range(self.n_layers):
            stream = self._block(tape, layer, stream, scored_only=False)[0]
            streams.append(stream)
        return self._unembed(tape, pick(stream, tape.routes.scored))[0], streams

    def _embed(self, tape: Tape) -> tuple[Rows, Rows, Backward]:
        """Each entry's token embedding, and its input to the first block."""
        indices = {"embed.weight": tape.routes.entry_token, "pos_embed.weight": tape.routes.entry_position}
        taken = {name: take(tape.weights[name], index) for name, index in indices.items() if name in tape.weights}

        def backward(gradient: Tensor) -> Tensor:
            tape.gradients.update({name: back(gradient) for name, (_, back) in taken.items()})
            return gradient

        tokens = taken["embed.weight"][0]
        return tokens, tokens if self.is_rotary else tokens + taken["pos_embed.weight"][0], backward

    def _block(self, tape: Tape, layer: int, x: Rows, scored_only: bool) -> tuple[Rows, Backward]:
        name = f"blocks.{layer}"
        mid, attention_back = self._attention(tape, name, x, layer == 0, scored_only)
        if not self.d_mlp:
            return mid, attention_back
        normed, norm_back = norm(tape, f"{name}.ln2", mid, self.normalization_type)
        hidden, in_back = linear(tape, f"{name}.mlp.in", normed)
        hidden, activation_back = activation(hidden, self.act_fn)
        out, out_back = linear(tape, f"{name}.mlp.out", hidden)

        def backward(gradient: Tensor) -> Tensor:
            return attention_back(norm_back(in_back(activation_back(out_back(gradient)))).add_(gradient))

        return out.add_(mid), backward

    def _attention(self, tape: Tape, name: str, x: Rows, first: bool, scored_only: bool) -> tuple[Rows, Backward]:
        """`x` has a row per entry in the first block and per node after it. The output is per node."""
        routes = tape.routes
        from_entries, asking = first and routes.has_entries, routes.scored if scored_only else slice(None)
        normed, norm_back = norm(tape, f"{name}.ln1", x, self.normalization_type)
        if from_entries:
            queries, q_back = linear(tape, f"{name}.attn.q", normed)
            queries, own_back = routes.expand(queries, scored_only)
            skip = routes.expand(x, scored_only)[0]
        else:
            queries, q_back = linear(tape, f"{name}.attn.q", pick(normed, asking))
            skip = pick(x, asking)
        mixed, mix_back = _mix(tape, f"{name}.attn", queries, normed, from_entries, scored_only)
        out, o_back = linear(tape, f"{name}.attn.o", mixed)

        def backward(gradient: Tensor) -> Tensor:
            d_queries, d_normed = mix_back(o_back(gradient))
            if from_entries:
                return norm_back(d_normed.add_(q_back(own_back(d_queries)))).add_(own_back(gradient))
            return add_at(norm_back(add_at(d_normed, asking, q_back(d_queries))), asking, gradient)

        return out.add_(skip), backward

    def _unembed(self, tape: Tape, x: Rows) -> tuple[Rows, Backward]:
        normed, norm_back = norm(tape, "ln_final", x, self.normalization_type)
        logits, unembed_back = linear(tape, "unembed", normed)
        return logits, lambda gradient: norm_back(unembed_back(gradient))


def _mix(
    tape: Tape, name: str, queries: Rows, normed: Rows, from_entries: bool, scored_only: bool
) -> tuple[Rows, MixBackward]:
    """What the heads gather for the queries. The way back leads to `queries` and `normed`."""
    if scored_only and not from_entries and (mask := tape.routes.few_queries(tape)) is not None:
        return attend_to_stream(tape, name, queries, normed, mask)
    keys, k_back = linear(tape, f"{name}.k", normed)
    values, v_back = linear(tape, f"{name}.v", normed)
    mixed, attend_back = tape.routes.attend(tape, queries, keys, values, from_entries, scored_only)

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
        d_queries, d_keys, d_values = attend_back(gradient)
        return d_queries, k_back(d_keys).add_(v_back(d_values))

    return mixed, backward
