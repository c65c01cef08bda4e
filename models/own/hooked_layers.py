"""A sequence of plain torch layers as a hooked module, with the sites that the probes know."""

from collections.abc import Sequence
from types import SimpleNamespace

from einops import repeat
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule


class Block(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer, self.hook_resid_post = layer, HookPoint()


class HookedLayers(HookedRootModule):
    """The first layer takes the tokens or numbers, the last gives the logits, and each one between is a block."""

    def __init__(self, layers: Sequence[nn.Module], readout: int) -> None:
        super().__init__()
        self.cfg, self._readout = SimpleNamespace(n_layers=len(layers) - 2), readout
        self.embed, self.hook_embed = layers[0], HookPoint()
        self.blocks = nn.ModuleList(map(Block, layers[1:-1]))
        self.unembed = layers[-1]
        self.setup()

    def forward(
        self, tokens: Int[Tensor, "example pos"] | Float[Tensor, "example feature"]
    ) -> Float[Tensor, "example pos cls"]:
        n_positions = 1 if tokens.is_floating_point() else tokens.shape[1]

        def everywhere(x: Tensor) -> Tensor:
            return repeat(x, "example d -> example pos d", pos=n_positions) if x.ndim == 2 else x

        def hooked(hook: HookPoint, x: Tensor) -> Tensor:
            """One vector per example shows at every position, and goes on from the read-out's."""
            return hook(everywhere(x).clone())[:, self._readout] if x.ndim == 2 else hook(x)

        x = hooked(self.hook_embed, self.embed(tokens))
        for block in self.blocks:
            x = hooked(block.hook_resid_post, block.layer(x))  # type: ignore[operator]
        return everywhere(self.unembed(x))
