"""The CNN as a hooked module. Its sites have a transformer's names, so that the same probes find them."""

from dataclasses import dataclass

from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule


@dataclass(frozen=True)
class HookedCNNConfig:
    d_vocab: int
    d_vocab_out: int
    d_model: int
    n_layers: int
    filter_size: int


class Block(nn.Module):
    """The stride is the filter's size. There is no skip path: `hook_resid_post` is just the block's output."""

    def __init__(self, cfg: HookedCNNConfig) -> None:
        super().__init__()
        self.size = cfg.filter_size
        self.filter = nn.Linear(cfg.filter_size * cfg.d_model, cfg.d_model)
        self.hook_resid_post = HookPoint()

    def forward(self, x: Float[Tensor, "example pos d"]) -> Float[Tensor, "example node d"]:
        patches = rearrange(x, "example (node child) d -> example node (child d)", child=self.size)
        return self.hook_resid_post(self.filter(patches).relu())


class HookedCNN(HookedRootModule):
    def __init__(self, cfg: HookedCNNConfig) -> None:
        super().__init__()
        self.cfg = cfg
        self.embed, self.hook_embed = nn.Embedding(cfg.d_vocab, cfg.d_model), HookPoint()
        self.blocks = nn.Sequential(*(Block(cfg) for _ in range(cfg.n_layers)))
        self.unembed = nn.Linear(cfg.d_model, cfg.d_vocab_out, bias=False)
        self.setup()

    def forward(self, tokens: Int[Tensor, "example pos"]) -> Float[Tensor, "example 1 cls"]:
        return self.unembed(self.blocks(self.hook_embed(self.embed(tokens))))
