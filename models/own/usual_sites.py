"""Which modules to read when the user names none: the first layer, and then each block or layer before the read-out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
IDLE = (nn.modules.dropout._DropoutNd, nn.Identity)  # in evaluation mode


class Input(nn.Module):
    """A module's input is passed through it, so that what functions such as `F.relu` made of it can be read."""

    def forward(self, x: Tensor) -> Tensor:
        return x


@dataclass
class Call:
    """A module as a trial run called it, with the calls that it made."""

    name: str
    module: nn.Module
    inner: list["Call"] = field(default_factory=list)
    shape: tuple[int, ...] | None = None
    """Of its output, or of the first tensor of floats in that."""
    varies: bool = False
    """Whether that differs along its first axis."""
    repeats: list[str] = field(default_factory=list)
    """Of an `Input`: the modules that gave this very tensor."""

    def walk(self) -> Iterator["Call"]:
        """In the order in which they return."""
        for call in self.inner:
            yield from call.walk()
            yield call


def usual_sites(root: Call, modules: Mapping[str, nn.Module], readable: Sequence[str], n_logits: int) -> list[str]:
    """A layer's site is the last of the activations, norms and poolings that follow it. A block's is its output."""
    groups: list[list[Call]] = []
    closed = True
    for call, is_block in _units(root, modules):
        is_embedding = isinstance(call.module, nn.Embedding)
        if is_embedding and (groups or not call.varies):  # of positions or segments, which is added to the first
            continue
        if any(weight.ndim > 1 for weight in call.module.parameters()) and not _is_norm(call.module):
            groups.append([call])
            closed, last_is_block = is_block or is_embedding, is_block
        elif not closed:
            groups[-1].append(call)
    if len(groups) > 1 and not last_is_block and (groups[-1][0].shape or (0,))[-1] == n_logits:
        groups.pop()
    read = [calls for group in groups if (calls := [call for call in group if call.name in readable])]
    named = [_telling(calls) for calls in read]
    # One hidden layer is read before and after its activation, so that it has a first site and a last.
    return list(dict.fromkeys([named[0][0], named[0][-1]])) if len(named) == 1 else [names[-1] for names in named]


def _telling(calls: Sequence[Call]) -> list[str]:
    """Without those that only pass a tensor on. A dropout stays where nothing else of its layer can be read."""
    names: list[str] = []
    for call in calls:
        if not isinstance(call.module, IDLE) and not (names and names[-1] in call.repeats):
            names.append(call.name)
    return names or [calls[0].name]


def _is_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.LayerNorm | nn.RMSNorm)


def _units(parent: Call, modules: Mapping[str, nn.Module]) -> Iterator[tuple[Call, bool]]:
    """The layers and blocks in the order of their computation, and whether each is a block. The rest is opened."""
    kinds, calls = Counter(type(call.module) for call in parent.inner), Counter(call.name for call in parent.inner)
    for call in parent.inner:
        kind, owner = type(call.module), modules.get(call.name.rpartition(".")[0])
        is_repeated = kinds[kind] > calls[call.name] or kind.__name__.endswith(("Block", "Layer"))
        is_block = isinstance(owner, nn.ModuleList) or (is_repeated and not isinstance(call.module, CONTAINERS))
        if call.inner and not is_block:
            yield from _units(call, modules)
        else:
            yield call, bool(call.inner)
