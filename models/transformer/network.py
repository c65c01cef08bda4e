"""The transformer's forward and backward pass over a prefix tree."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..losses import Loss
from ..protocols import Config, Weights
from .layers import Backward, Rows, Tape, activation, attend, linear, norm, take

MOST_POSITIONS = 16  # attention here holds a vector for each pair of positions, and loses to plain products past this


@dataclass(frozen=True)
class Network(Config):
    """Its fields are those of TransformerLens's config. `d_mlp` is None when it is attention-only."""

    n_heads: int
    d_mlp: int | None
    act_fn: str
    normalization_type: str | None

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The trained tensors, named and shaped as in the TransformerLens model's `state_dict()`."""
        d = self.d_model
        norm_parts = {"LN": ("weight", "bias"), "RMS": ("weight",), None: ()}[self.normalization_type]
        shapes: dict[str, tuple[int, ...]] = {"embed.weight": (self.d_vocab, d), "pos_embed.weight": (self.n_ctx, d)}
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

    def loss_and_gradients(
        self, tape: Tape, labels: Int[Tensor, "run example"], loss: Loss
    ) -> tuple[Float[Tensor, " run"], Weights]:
        tokens, tokens_back = take(tape.weights["embed.weight"], tape.routes.entry_token)
        positions, positions_back = take(tape.weights["pos_embed.weight"], tape.routes.entry_position)
        stream, backwards = tokens + positions, []
        for layer in range(self.n_layers):
            stream, back = self._block(tape, layer, stream, layer == self.n_layers - 1)
            backwards.append(back)
        logits, back = self._unembed(tape, stream)

        losses, gradient = loss.with_gradient(logits, labels)
        gradient = back(gradient.div_(tape.routes.n_examples).to(logits.dtype))
        for back in reversed(backwards):
            gradient = back(gradient)
        tape.gradients["embed.weight"] = tokens_back(gradient)
        tape.gradients["pos_embed.weight"] = positions_back(gradient)
        return losses.mean(1), tape.gradients

    def activations(self, tape: Tape) -> tuple[Float[Tensor, "run example cls"], list[Float[Tensor, "run node d"]]]:
        """The logits, and every node's token embedding and residual stream after each block."""
        tokens = take(tape.weights["embed.weight"], tape.routes.entry_token)[0]
        stream = tokens + take(tape.weights["pos_embed.weight"], tape.routes.entry_position)[0]
        streams = [take(tokens, tape.routes.node_entry)[0]]
        for layer in range(self.n_layers):
            stream = self._block(tape, layer, stream, readout_only=False)[0]
            streams.append(stream)
        return self._unembed(tape, stream[:, -tape.routes.n_examples :])[0], streams

    def _block(self, tape: Tape, layer: int, x: Rows, readout_only: bool) -> tuple[Rows, Backward]:
        name = f"blocks.{layer}"
        mid, attention_back = self._attention(tape, name, x, layer == 0, readout_only)
        if not self.d_mlp:
            return mid, attention_back
        normed, norm_back = norm(tape, f"{name}.ln2", mid, self.normalization_type)
        hidden, in_back = linear(tape, f"{name}.mlp.in", normed)
        hidden, activation_back = activation(hidden, self.act_fn)
        out, out_back = linear(tape, f"{name}.mlp.out", hidden)

        def backward(gradient: Tensor) -> Tensor:
            return attention_back(norm_back(in_back(activation_back(out_back(gradient)))).add_(gradient))

        return out.add_(mid), backward

    def _attention(self, tape: Tape, name: str, x: Rows, first: bool, readout_only: bool) -> tuple[Rows, Backward]:
        """`x` has a row per entry in the first block and per node after it. The output is per node."""
        routes = tape.routes
        key_rows = routes.readout_keys if readout_only else routes.node_keys
        asking = slice(-routes.n_examples if readout_only else None, None)
        normed, norm_back = norm(tape, f"{name}.ln1", x, self.normalization_type)
        if first:
            key_rows = routes.node_entry.index_select(0, key_rows)
            own_rows = routes.node_entry.view(len(x), -1)[:, asking].flatten()
            queries, q_back = linear(tape, f"{name}.attn.q", normed)
            queries, own_back = take(queries, own_rows)
            skip = take(x, own_rows)[0]
        else:
            queries, q_back = linear(tape, f"{name}.attn.q", normed[:, asking])
            skip = x[:, asking]
        keys, k_back = linear(tape, f"{name}.attn.k", normed)
        values, v_back = linear(tape, f"{name}.attn.v", normed)
        keys, rows_back = take(keys, key_rows)
        mask = None if readout_only else routes.causal_mask
        mixed, attend_back = attend(queries, keys, take(values, key_rows)[0], tape.heads, mask)
        out, o_back = linear(tape, f"{name}.attn.o", mixed)

        def backward(gradient: Tensor) -> Tensor:
            d_queries, d_keys, d_values = attend_back(o_back(gradient))
            d_normed = k_back(rows_back(d_keys)).add_(v_back(rows_back(d_values)))
            if first:
                return norm_back(d_normed.add_(q_back(own_back(d_queries)))).add_(own_back(gradient))
            d_normed[:, asking].add_(q_back(d_queries))
            d_x = norm_back(d_normed)
            d_x[:, asking].add_(gradient)
            return d_x

        return out.add_(skip), backward

    def _unembed(self, tape: Tape, x: Rows) -> tuple[Rows, Backward]:
        normed, norm_back = norm(tape, "ln_final", x, self.normalization_type)
        logits, unembed_back = linear(tape, "unembed", normed)
        return logits, lambda gradient: norm_back(unembed_back(gradient))
