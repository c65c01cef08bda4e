"""The transformer's forward pass, resumed at the edited site, with the last layer at the read-out alone."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from ...tasks.task import Split, Task
from ..editing import Outcome, Trace, block_sites
from ..protocols import Stream, Weights
from .layers import NORM_EPS
from .network import MOST_POSITIONS, Network


class TunedEditor:
    def __init__(self, network: Network, weights: Weights, device: str) -> None:
        self._network, self._device = network, device
        self._weights = {name: weight.detach().to(device) for name, weight in weights.items()}
        self._heads = network.heads().to(device)
        self._mask = torch.full((network.n_ctx,) * 2, -torch.inf, device=device).triu(1)[..., None]
        self.sites = block_sites(network.n_layers, bool(network.d_mlp))

    @torch.no_grad()
    def trace(self, split: Split) -> Trace:
        seen = {"hook_embed": self._weights["embed.weight"][split.tokens.to(self._device)]}
        patterns = {}
        x = seen["hook_embed"] + self._weights["pos_embed.weight"]
        for block in (f"blocks.{layer}" for layer in range(self._network.n_layers)):
            z, pattern = self._attend(block, x, slice(None))
            attended = self._linear(f"{block}.attn.o", z)
            mid = x + attended
            found = {"hook_resid_pre": x, "hook_attn_out": attended, "hook_resid_mid": mid}
            found["attn.hook_z"] = z.unflatten(-1, (self._network.n_heads, -1))
            if self._network.d_mlp:
                found["hook_mlp_out"] = self._mlp(block, mid)
            x = found["hook_resid_post"] = mid + found.get("hook_mlp_out", 0)
            seen |= {f"{block}.{name}": value for name, value in found.items()}
            patterns[f"{block}.attn.hook_pattern"] = pattern.movedim(-1, 1).cpu()
        return Trace(split, self._logits(x), {site: seen[site].cpu() for site in self.sites}, patterns)

    def run(self, trace: Trace, site: str, value: Tensor, *, everywhere: bool = False) -> Outcome:
        x, last = value.to(self._device), self._network.n_layers - 1
        if site == "hook_embed":
            site, x = "blocks.0.hook_resid_pre", x + self._weights["pos_embed.weight"]
        _, first, stage = site.split(".", 2)
        for layer in range(int(first), last + 1):
            asked = slice(-1 if layer == last and not everywhere else None, None)
            x = self._rest_of_block(trace, f"blocks.{layer}", stage, x, asked)
            stage = "hook_resid_pre"
        return Outcome(self._logits(x), x.cpu())

    def _rest_of_block(self, trace: Trace, block: str, stage: str, x: Tensor, asked: slice) -> Stream:
        """From the activation `x` at the site `stage` to the block's output, at the positions `asked`."""

        def unedited(name: str) -> Stream:
            return trace.activations[f"{block}.{name}"][:, asked].to(self._device)

        if stage == "hook_resid_pre":
            x = x[:, asked] + self._linear(f"{block}.attn.o", self._attend(block, x, asked)[0])
        elif stage == "attn.hook_z":
            x = unedited("hook_resid_pre") + self._linear(f"{block}.attn.o", x[:, asked].flatten(2))
        elif stage == "hook_attn_out":
            x = unedited("hook_resid_pre") + x[:, asked]
        elif stage == "hook_mlp_out":
            return unedited("hook_resid_mid") + x[:, asked]
        else:
            x = x[:, asked]
        return x + self._mlp(block, x) if self._network.d_mlp and stage != "hook_resid_post" else x

    def _attend(self, block: str, x: Stream, asked: slice) -> tuple[Stream, Float[Tensor, "example query key head"]]:
        normed = self._norm(f"{block}.ln1", x)
        queries = self._linear(f"{block}.attn.q", normed[:, asked])[:, :, None]
        keys, values = (self._linear(f"{block}.attn.{name}", normed)[:, None] for name in "kv")
        scale = (self._network.n_heads / self._network.d_model) ** 0.5
        pattern = ((queries * keys) @ self._heads * scale + self._mask[asked]).softmax(2)
        return (pattern @ self._heads.T * values).sum(2), pattern

    def _mlp(self, block: str, x: Stream) -> Stream:
        hidden = self._linear(f"{block}.mlp.in", self._norm(f"{block}.ln2", x))
        return self._linear(f"{block}.mlp.out", getattr(functional, self._network.act_fn)(hidden))

    def _logits(self, x: Stream) -> Float[Tensor, "example cls"]:
        return self._linear("unembed", self._norm("ln_final", x[:, -1])).cpu()

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x.contiguous(), self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias"))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        gain, bias = self._weights.get(f"{name}.weight"), self._weights.get(f"{name}.bias")
        if (kind := self._network.normalization_type) == "LN":
            return functional.layer_norm(x, x.shape[-1:], gain, bias, NORM_EPS)
        return functional.rms_norm(x, x.shape[-1:], gain, NORM_EPS) if kind == "RMS" else x


def tuned_editor_for(model: Any, task: Task) -> TunedEditor | None:
    """For a model that a user hands over, if it has our transformer's weights and no hooks."""
    cfg, n_positions = getattr(model, "cfg", None), len(task.alphabets)
    if cfg is None or getattr(cfg, "d_vocab_out", None) != task.n_classes:
        return None
    if (
        task.train.extras
        or task.train.targets is not None
        or task.readout_from_end != -1
        or n_positions > MOST_POSITIONS
    ):
        return None
    # A hook of the user's that does nothing to an unedited run may still act on an edited one.
    # The bridge's blocks have some of their own.
    modules = [*model.modules(), *model.hook_dict.values()]
    hooks = [hook for each in modules for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values())]
    if not all(getattr(hook, "__module__", "").endswith("generalized_components.block") for hook in hooks):
        return None
    try:
        sizes = (cfg.d_vocab, cfg.d_vocab_out, n_positions, cfg.d_model, cfg.n_layers, cfg.n_heads)
        network = Network(*sizes, None if cfg.attn_only else cfg.d_mlp, cfg.act_fn, cfg.normalization_type)
        shapes = network.state_shapes()
    except (AttributeError, KeyError):  # the config of another kind of model
        return None
    state = model.state_dict()
    alike = all(name in state and state[name].shape == shape for name, shape in shapes.items())
    embedding = state.get("embed.weight")
    if not alike or embedding.dtype != torch.float32 or not hasattr(functional, str(cfg.act_fn)):
        return None
    return TunedEditor(network, state, str(embedding.device))
