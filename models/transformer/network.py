"""The transformer's forward and backward pass over a prefix tree."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from .layers import Backward, Rows, Tape, activation, attend, linear, norm, take
from .prefixes import Routes

MOST_POSITIONS = 16  # attention here holds a vector for each pair of positions, and loses to plain products past this


@dataclass(frozen=True)
class Network:
    """A transformer's sizes. `d_mlp` is 0 when it is attention-only."""

    n_tokens: int
    n_positions: int
    n_classes: int
    d_model: int
    n_layers: int
    n_heads: int
    d_mlp: int
    act_fn: str
    norm: str

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The trained tensors, named and shaped as in the TransformerLens model's `state_dict()`."""
        d = self.d_model
        norm_parts = {"LN": ("weight", "bias"), "RMS": ("weight",), "none": ()}[self.norm]
        shapes: dict[str, tuple[int, ...]] = {
            "embed.weight": (self.n_tokens, d),
            "pos_embed.weight": (self.n_positions, d),
        }
        norms, maps = ["ln1"], {f"attn.{name}": (d, d) for name in "qkvo"}
        if self.d_mlp:
            norms.append("ln2")
            maps |= {"mlp.in": (self.d_mlp, d), "mlp.out": (d, self.d_mlp)}
        for layer in range(self.n_layers):
            shapes |= {f"blocks.{layer}.{name}.{part}": (d,) for name in norms for part in norm_parts}
            for name, shape in maps.items():
                shapes |= {f"blocks.{layer}.{name}.weight": shape, f"blocks.{layer}.{name}.bias": shape[:1]}
        shapes |= {f"ln_final.{part}": (d,) for part in norm_parts}
        return shapes | {"unembed.weight": (self.n_classes, d)}

    def heads(self) -> Float[Tensor, "d head"]:
        return torch.eye(self.n_heads).repeat_interleave(self.d_model // self.n_heads, 0)

    def loss_and_gradients(
        self,
        weights: dict[str, Tensor],
        heads: Tensor,
        routes: Routes,
        labels: Int[Tensor, "run example"],
        loss_dtype: torch.dtype,
    ) -> tuple[Float[Tensor, " run"], dict[str, Tensor]]:
        tape = Tape(weights, {})
        tokens, tokens_back = take(weights["embed.weight"], routes.entry_token)
        positions, positions_back = take(weights["pos_embed.weight"], routes.entry_position)
        stream, backwards = tokens + positions, []
        for layer in range(self.n_layers):
            stream, back = self._block(tape, layer, stream, heads, routes, layer == self.n_layers - 1)
            backwards.append(back)
        logits, back = self._unembed(tape, stream)

        log_shares, labels = logits.to(loss_dtype).log_softmax(-1), labels.unsqueeze(-1)
        losses = log_shares.gather(-1, labels)
        gradient = log_shares.exp_().scatter_add_(-1, labels, torch.full_like(losses, -1))
        gradient = back(gradient.div_(routes.n_examples).to(logits.dtype))
        for back in reversed(backwards):
            gradient = back(gradient)
        tape.gradients["embed.weight"] = tokens_back(gradient)
        tape.gradients["pos_embed.weight"] = positions_back(gradient)
        return -losses.mean((1, 2)), tape.gradients

    def activations(
        self, weights: dict[str, Tensor], heads: Tensor, routes: Routes
    ) -> tuple[Float[Tensor, "run example cls"], list[Float[Tensor, "run node d"]]]:
        """The logits, and every node's token embedding and residual stream after each block."""
        tape = Tape(weights, {})
        tokens = take(weights["embed.weight"], routes.entry_token)[0]
        stream = tokens + take(weights["pos_embed.weight"], routes.entry_position)[0]
        streams = [take(tokens, routes.node_entry)[0]]
        for layer in range(self.n_layers):
            stream = self._block(tape, layer, stream, heads, routes, readout_only=False)[0]
            streams.append(stream)
        return self._unembed(tape, stream[:, -routes.n_examples :])[0], streams

    def _block(
        self, tape: Tape, layer: int, x: Rows, heads: Tensor, routes: Routes, readout_only: bool
    ) -> tuple[Rows, Backward]:
        name = f"blocks.{layer}"
        mid, attention_back = self._attention(tape, name, x, heads, routes, layer == 0, readout_only)
        if not self.d_mlp:
            return mid, attention_back
        normed, norm_back = norm(tape, f"{name}.ln2", mid, self.norm)
        hidden, in_back = linear(tape, f"{name}.mlp.in", normed)
        hidden, activation_back = activation(hidden, self.act_fn)
        out, out_back = linear(tape, f"{name}.mlp.out", hidden)

        def backward(gradient: Tensor) -> Tensor:
            return attention_back(norm_back(in_back(activation_back(out_back(gradient)))).add_(gradient))

        return out.add_(mid), backward

    def _attention(
        self, tape: Tape, name: str, x: Rows, heads: Tensor, routes: Routes, first: bool, readout_only: bool
    ) -> tuple[Rows, Backward]:
        """`x` has a row per entry in the first block and per node after it. The output is per node."""
        key_rows = routes.readout_keys if readout_only else routes.node_keys
        asking = slice(-routes.n_examples if readout_only else None, None)
        normed, norm_back = norm(tape, f"{name}.ln1", x, self.norm)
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
        mixed, attend_back = attend(queries, keys, take(values, key_rows)[0], heads, mask)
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
        normed, norm_back = norm(tape, "ln_final", x, self.norm)
        logits, unembed_back = linear(tape, "unembed", normed)
        return logits, lambda gradient: norm_back(unembed_back(gradient))
