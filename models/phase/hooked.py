"""The phase-keyed model as a hooked module. A hook sees each complex number as its real and then its imaginary part."""

from dataclasses import dataclass
from typing import Any

import torch
from einops import repeat
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule

from ...tasks.syntax.syntax import KEYS
from ..protocols import Config, Weights
from .engine import as_real, class_logits, key_codes

Stream = Complex[Tensor, "example pos d"]
Angles = Float[Tensor, "example pos d"]
Tokens = Int[Tensor, "example pos"]
KeyIndex = Int[Tensor, " example"] | None


@dataclass(frozen=True)
class HookedPhaseConfig(Config):
    n_layers: int = 2
    n_heads: int = 1


def as_complex(parts: Float[Tensor, "example pos part"]) -> Stream:
    return torch.complex(parts[..., 0::2], parts[..., 1::2])


def hooked(hook: HookPoint, stream: Stream) -> Stream:
    return as_complex(hook(as_real(stream)))


def rotate(stream: Stream, angles: Angles) -> Stream:
    return stream * torch.complex(angles.cos(), angles.sin())


class Map(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.weight = nn.Parameter(weights[f"{name}.weight"].clone())

    def forward(self, stream: Stream) -> Stream:
        return stream @ torch.view_as_complex(self.weight)


class Key(Map):
    """Both hooks show it at every position, so that an edit can rotate one position alone."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__(weights, f"keys.{name}")
        self.hook_key, self.hook_angles = HookPoint(), HookPoint()

    def angles(self, key: KeyIndex, tokens: Tokens) -> Angles:
        codes = repeat(key_codes(key, tokens, len(self.weight)), "example key -> example pos key", pos=tokens.shape[1])
        return self.hook_angles(self.hook_key(codes.clone()) @ self.weight)


class Attention(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.q, self.k, self.v = (Map(weights, f"blocks.0.attn.{name}") for name in "qkv")
        self.hook_pattern, self.hook_z = HookPoint(), HookPoint()

    def forward(self, stream: Stream) -> Stream:
        scores = (self.q(stream) @ self.k(stream).mH).abs() / stream.shape[-1] ** 0.5
        pattern = self.hook_pattern(scores.softmax(-1)[:, None])[:, 0]
        return as_complex(self.hook_z((pattern @ as_real(self.v(stream)))[:, :, None])[:, :, 0])


class MLP(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.up, self.down = Map(weights, "blocks.0.mlp.up"), Map(weights, "blocks.0.mlp.down")
        self.hook_post = HookPoint()

    def forward(self, stream: Stream) -> Stream:
        return self.down(as_complex(self.hook_post(as_real(self.up(stream)).relu())))


class Layer(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.attn, self.mlp = Attention(weights), MLP(weights)
        self.hook_resid_pre, self.hook_resid_mid, self.hook_resid_post = HookPoint(), HookPoint(), HookPoint()
        self.hook_attn_out, self.hook_rotated, self.hook_mlp_out = HookPoint(), HookPoint(), HookPoint()

    def forward(self, stream: Stream, first: Angles, second: Angles) -> Stream:
        stream = hooked(self.hook_resid_pre, rotate(stream, first))
        stream = hooked(self.hook_resid_mid, stream + hooked(self.hook_attn_out, self.attn(stream)))
        stream = hooked(self.hook_rotated, rotate(stream, second))
        return hooked(self.hook_resid_post, stream + hooked(self.hook_mlp_out, self.mlp(stream)))


class Pooling(nn.Module):
    """A block of its own, so that the last site is what the read-out reads. Every position shows the moduli."""

    def __init__(self) -> None:
        super().__init__()
        self.hook_resid_post = HookPoint()

    def forward(self, stream: Stream) -> Float[Tensor, "example pos d"]:
        moduli = stream.mean(1).abs()
        everywhere = repeat(moduli, "example d -> example pos d", pos=stream.shape[1])
        return hooked(self.hook_resid_post, torch.complex(everywhere, torch.zeros_like(everywhere))).real


class HookedPhase(HookedRootModule):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.embed, self.pos_embed, self.unembed = (Map(weights, name) for name in ("embed", "pos_embed", "unembed"))
        self.unembed.bias = nn.Parameter(weights["unembed.bias"].clone())
        self.keys: Any = nn.ModuleDict({name: Key(weights, name) for name in KEYS})
        self.hook_embed, self.blocks = HookPoint(), nn.ModuleList([Layer(weights), Pooling()])
        width, n_logits = self.unembed.weight.shape
        self.cfg = HookedPhaseConfig(len(self.embed.weight), max(2, n_logits), len(self.pos_embed.weight), 2 * width)
        self.setup()

    def forward(
        self, tokens: Tokens, domain_key: KeyIndex = None, operation_key: KeyIndex = None, meta_key: KeyIndex = None
    ) -> Float[Tensor, "example pos cls"]:
        """A key that is left out, or −1, does not rotate."""
        first = self.keys.domain.angles(domain_key, tokens)
        second = self.keys.operation.angles(operation_key, tokens) + self.keys.meta.angles(meta_key, tokens)
        embedded = hooked(self.hook_embed, torch.view_as_complex(self.embed.weight)[tokens])
        layer, pooling = self.blocks
        stream = layer(embedded + torch.view_as_complex(self.pos_embed.weight), first, second)
        return class_logits(pooling(stream) @ self.unembed.weight + self.unembed.bias)
