"""The MLPs and the CNN as hooked modules. Their sites have a transformer's names, so that the same probes fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule

from ..protocols import Config, Stream, Weights


@dataclass(frozen=True)
class MLPConfig(Config):
    d_mlp: int
    paths: Sequence[tuple[list[int], int, int]]
    """As `MLP.paths` gives them."""


@dataclass(frozen=True)
class CNNConfig(Config):
    filter_size: int


class HookedBaseline(HookedRootModule):
    def __init__(self, cfg: Config, embed: nn.Module, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.cfg: Any = cfg
        self.embed, self.hook_embed = embed, HookPoint()
        self.blocks = nn.Sequential(*blocks)

    def holding(self, weights: Weights) -> Self:
        self.load_state_dict({name: weight.clone() for name, weight in weights.items()}, assign=True)
        return self


class Path(nn.Module):
    def __init__(self, cfg: MLPConfig, reads: list[int]) -> None:
        super().__init__()
        self.reads = reads
        self.up, self.hook_post = nn.Linear(len(reads) * cfg.d_model, cfg.d_mlp), HookPoint()
        self.down = nn.Linear(cfg.d_mlp, cfg.d_model, bias=False)

    def forward(self, x: Stream) -> Float[Tensor, "example d"]:
        seen = x if len(self.reads) == x.shape[1] else x[:, self.reads]
        return self.down(self.hook_post(self.up(seen.flatten(1)).relu()))


class MLPBlock(nn.Module):
    def __init__(self, cfg: MLPConfig) -> None:
        super().__init__()
        self.paths = nn.ModuleList(Path(cfg, reads) for reads, _, _ in cfg.paths)
        self.writes = [writes for _, writes, _ in cfg.paths]
        self.hook_resid_post = HookPoint()

    def forward(self, x: Stream) -> Stream:
        after = x.clone()
        for path, position in zip(self.paths, self.writes, strict=True):
            after[:, position] += path(x)
        return self.hook_resid_post(after)


class HookedMLP(HookedBaseline):
    """With two outputs, a pair's logit is the sum of its parts'. So its loss is the sum of their losses."""

    def __init__(self, cfg: MLPConfig) -> None:
        super().__init__(cfg, nn.Embedding(cfg.d_vocab, cfg.d_model), (MLPBlock(cfg) for _ in range(cfg.n_layers)))
        self.unembeds = nn.ModuleList(nn.Linear(cfg.d_model, classes, bias=False) for *_, classes in cfg.paths)
        self.setup()

    def forward(self, tokens: Int[Tensor, "example pos"]) -> Float[Tensor, "example pos cls"]:
        """Every position shows the one answer."""
        stream = self.blocks(self.hook_embed(self.embed(tokens)))
        outputs = zip(self.unembeds, self.cfg.paths, strict=True)
        logits, *others = (unembed(stream[:, writes]) for unembed, (_, writes, _) in outputs)
        for other in others:
            logits = (logits[:, :, None] + other[:, None]).flatten(1)
        return logits[:, None].expand(-1, tokens.shape[1], -1)


class DenseBlock(nn.Module):
    """There is no skip path: `hook_resid_post` is just the block's output."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.linear, self.hook_resid_post = nn.Linear(n_inputs, n_outputs), HookPoint()

    def forward(self, x: Stream) -> Stream:
        return self.hook_resid_post(self.linear(x).relu())


class HookedNumberMLP(HookedBaseline):
    """An example's numbers count as one position, and `hook_embed` shows them as they are."""

    def __init__(self, cfg: Config, n_features: int) -> None:
        inputs = [n_features, *[cfg.d_model] * (cfg.n_layers - 1)]
        super().__init__(cfg, nn.Identity(), (DenseBlock(each, cfg.d_model) for each in inputs))
        self.unembed = nn.Linear(cfg.d_model, cfg.d_vocab_out)
        self.setup()

    def forward(self, numbers: Float[Tensor, "example feature"]) -> Float[Tensor, "example 1 cls"]:
        # A copy, or a hook that edits in place would change the task's examples.
        return self.unembed(self.blocks(self.hook_embed(numbers[:, None].clone())))


class CNNBlock(nn.Module):
    """The stride is the filter's size. There is no skip path: `hook_resid_post` is just the block's output."""

    def __init__(self, cfg: CNNConfig) -> None:
        super().__init__()
        self.size = cfg.filter_size
        self.filter = nn.Linear(cfg.filter_size * cfg.d_model, cfg.d_model)
        self.hook_resid_post = HookPoint()

    def forward(self, x: Stream) -> Float[Tensor, "example node d"]:
        patches = rearrange(x, "example (node child) d -> example node (child d)", child=self.size)
        return self.hook_resid_post(self.filter(patches).relu())


class HookedCNN(HookedBaseline):
    def __init__(self, cfg: CNNConfig) -> None:
        super().__init__(cfg, nn.Embedding(cfg.d_vocab, cfg.d_model), (CNNBlock(cfg) for _ in range(cfg.n_layers)))
        self.unembed = nn.Linear(cfg.d_model, cfg.d_vocab_out, bias=False)
        self.setup()

    def forward(self, tokens: Int[Tensor, "example pos"]) -> Float[Tensor, "example 1 cls"]:
        return self.unembed(self.blocks(self.hook_embed(self.embed(tokens))))
