"""The MLPs as hooked modules. They keep a residual stream under a transformer's names, so the same probes fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule


@dataclass(frozen=True)
class HookedMLPConfig:
    d_vocab: int
    d_vocab_out: int
    n_ctx: int
    d_model: int
    d_mlp: int
    n_layers: int
    paths: Sequence[tuple[list[int], int, int]]
    """For each output: the positions that it reads, the one that it is written to, and its classes."""


class Path(nn.Module):
    def __init__(self, cfg: HookedMLPConfig, reads: list[int]) -> None:
        super().__init__()
        self.reads = reads
        self.up, self.hook_post = nn.Linear(len(reads) * cfg.d_model, cfg.d_mlp), HookPoint()
        self.down = nn.Linear(cfg.d_mlp, cfg.d_model, bias=False)

    def forward(self, x: Float[Tensor, "example pos d"]) -> Float[Tensor, "example d"]:
        seen = x if len(self.reads) == x.shape[1] else x[:, self.reads]
        return self.down(self.hook_post(self.up(seen.flatten(1)).relu()))


class Block(nn.Module):
    def __init__(self, cfg: HookedMLPConfig) -> None:
        super().__init__()
        self.paths = nn.ModuleList(Path(cfg, reads) for reads, _, _ in cfg.paths)
        self.writes = [writes for _, writes, _ in cfg.paths]
        self.hook_resid_post = HookPoint()

    def forward(self, x: Float[Tensor, "example pos d"]) -> Float[Tensor, "example pos d"]:
        after = x.clone()
        for path, position in zip(self.paths, self.writes, strict=True):
            after[:, position] += path(x)
        return self.hook_resid_post(after)


class HookedMLP(HookedRootModule):
    """With two outputs, a pair's logit is the sum of its parts'. So its loss is the sum of their losses."""

    def __init__(self, cfg: HookedMLPConfig) -> None:
        super().__init__()
        self.cfg = cfg
        self.embed, self.hook_embed = nn.Embedding(cfg.d_vocab, cfg.d_model), HookPoint()
        self.blocks = nn.Sequential(*(Block(cfg) for _ in range(cfg.n_layers)))
        self.unembeds = nn.ModuleList(nn.Linear(cfg.d_model, classes, bias=False) for *_, classes in cfg.paths)
        self.setup()

    def forward(self, tokens: Int[Tensor, "example pos"]) -> Float[Tensor, "example pos cls"]:
        """Every position shows the one answer."""
        stream = self.blocks(self.hook_embed(self.embed(tokens)))
        logits, *others = (
            unembed(stream[:, writes]) for unembed, (_, writes, _) in zip(self.unembeds, self.cfg.paths, strict=True)
        )
        for other in others:
            logits = (logits[:, :, None] + other[:, None]).flatten(1)
        return logits[:, None].expand(-1, tokens.shape[1], -1)
