"""Running a model with one activation replaced, and doing so through the hooks of any hooked model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from ..tasks.task import Split, Task

Hook = tuple[str, Callable[..., Any]]

LOGITS = "logits"
BLOCK_SITES = ("hook_resid_pre", "attn.hook_z", "hook_attn_out", "hook_resid_mid", "hook_mlp_out", "hook_resid_post")


def residual_sites(n_layers: int) -> tuple[str, ...]:
    return ("hook_embed", *(f"blocks.{layer}.hook_resid_post" for layer in range(n_layers)))


def block_sites(n_layers: int, mlps: bool = True) -> tuple[str, ...]:
    """Every site of a transformer that can be edited, in the order in which they are computed."""
    names = [name for name in BLOCK_SITES if mlps or name not in ("hook_resid_mid", "hook_mlp_out")]
    return ("hook_embed", *(f"blocks.{layer}.{name}" for layer in range(n_layers) for name in names))


def key_site(key: str) -> str:
    """The angles by which a key rotates the stream."""
    return f"keys.{key}.hook_angles"


class ModuleName(str):
    """A site that is the output of a module of a user's model. Its sites are taken as that model's stream."""


def is_residual(site: str) -> bool:
    """Whether everything after the site depends on the input through it alone."""
    return isinstance(site, ModuleName) or site == "hook_embed" or ".hook_resid_" in site


@dataclass(frozen=True)
class Trace:
    """An unedited run. Activations are `example pos d`; a head's output is `example pos head d_head`."""

    split: Split
    logits: Float[Tensor, "example cls"]
    activations: Mapping[str, Tensor]
    patterns: Mapping[str, Float[Tensor, "example head query key"]]


class Outcome(NamedTuple):
    """An edited run: its logits at the read-out, and its residual stream after the last layer."""

    logits: Float[Tensor, "example cls"]
    stream: Float[Tensor, "example pos d"]


class Editor(Protocol):
    """Tensors come and go on the CPU. `run` is differentiable in `value`."""

    sites: tuple[str, ...]

    def trace(self, split: Split) -> Trace: ...

    def run(self, trace: Trace, site: str, value: Tensor, *, everywhere: bool = False) -> Outcome:
        """Unless `everywhere`, the stream may hold the read-out position alone."""

    def attention_outputs(self, trace: Trace, heads: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For values at sites `attn.hook_z`, what each of those layers would add to the stream. Differentiable."""

    def pattern(self, trace: Trace, layer: int, stream: Tensor) -> Float[Tensor, "example head query key"]:
        """How a layer would attend, if this stream entered it. Differentiable."""


@contextmanager
def frozen(model: torch.nn.Module, weights: bool = True) -> Iterator[None]:
    """No dropout, no gradients for its weights unless `weights` is false, and afterwards everything as it was."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        for parameter in model.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(parameter.requires_grad and not weights)
        yield


def trial_examples(task: Task, count: int) -> Split:
    return task.heldout.take(torch.linspace(0, len(task.heldout) - 1, count).long())


def inputs_for(model: Any, split: Split) -> tuple[Tensor, dict[str, Tensor]]:
    device = next(model.parameters()).device
    return split.tokens.to(device), {name: extra.to(device) for name, extra in split.extras.items()}


def read_out(task: Task, split: Split, logits: Tensor, seen: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """What a `Reader` returns, from the logits at every position and the activations."""
    every = {} if split.targets is None else {LOGITS: logits.to("cpu", torch.float32)}
    return task.at_readout(split, logits).to("cpu", torch.float32, copy=True), seen | every


def run_hooked(
    model: Any, split: Split, task: Task, sites: Iterable[str], *edits: Hook
) -> tuple[Float[Tensor, "example cls"], dict[str, Tensor]]:
    """The logits at the read-out, and the activations at those `sites` that the run passes, on the CPU."""
    (tokens, extras), seen = inputs_for(model, split), {}

    def keep(site: str, activation: Any, hook: Any) -> None:
        if isinstance(activation, Tensor) and activation.is_floating_point():
            seen[site] = activation.detach().to("cpu", torch.float32, copy=True)

    with model.hooks(fwd_hooks=[*edits, *((site, partial(keep, site)) for site in sites)]):
        return read_out(task, split, model(tokens, **extras), seen)


class HookEditor:
    """Offers the sites at which a trial shows that an edit reaches the logits. The model's own hooks stay on."""

    def __init__(self, model: Any, task: Task, sites: Sequence[str] | None = None, last: str | None = None) -> None:
        """`sites` are those to try, and `last` the end of the stream. By default they are a transformer's."""
        self._model, self._task = model, task
        layers, points = model.cfg.n_layers, model.hook_dict
        self._last = last or f"blocks.{layers - 1}.hook_resid_post"
        self._patterns = [site for n in range(layers) if (site := f"blocks.{n}.attn.hook_pattern") in points]
        keys = [key_site(name.removesuffix("_key")) for name in task.train.extras]
        tried = (*keys, *block_sites(layers)) if sites is None else sites
        self.sites = tuple(site for site in tried if site in points)
        trial = self.trace(trial_examples(task, 2))  # few, since each site takes a pass
        self.sites = tuple(site for site in trial.activations if self._takes_edits(site, trial))

    @torch.no_grad()
    def _takes_edits(self, site: str, base: Trace) -> bool:
        """A NaN shows any path to the logits, even one whose weights are zero."""
        if _written_at(site) not in base.activations:
            return False
        if not self.run(base, site, base.activations[site] * torch.nan).logits.isnan().any():
            return False
        if not site.endswith("hook_resid_mid"):
            return True
        # Where attention and MLP are parallel, this hook exists but is no point of the residual stream.
        before, added = base.activations.get(site.replace("_mid", "_pre")), base.activations[_written_at(site)]
        return before is None or torch.allclose(before + added, base.activations[site], rtol=1e-2, atol=1e-3)

    @torch.no_grad()
    def trace(self, split: Split) -> Trace:
        logits, seen = run_hooked(self._model, split, self._task, (*self.sites, *self._patterns))
        activations, patterns = ({s: seen[s] for s in sites if s in seen} for sites in (self.sites, self._patterns))
        return Trace(split, logits, activations, patterns)

    def run(self, trace: Trace, site: str, value: Tensor, *, everywhere: bool = False) -> Outcome:
        if (target := _written_at(site)) != site:
            value = trace.activations[target] + (value - trace.activations[site])
        edit = target, lambda old, hook: value.to(old, copy=True)
        logits, seen = run_hooked(self._model, trace.split, self._task, [self._last], edit)
        return Outcome(logits, seen[self._last])

    def attention_outputs(self, trace: Trace, heads: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = {site: site.replace("attn.hook_z", "hook_attn_out") for site in heads}
        seen = self._follow(trace, heads, outputs.values())
        return {site: seen[output] for site, output in outputs.items()}

    def pattern(self, trace: Trace, layer: int, stream: Tensor) -> Float[Tensor, "example head query key"]:
        site = f"blocks.{layer}.attn.hook_pattern"
        return self._follow(trace, {f"blocks.{layer}.hook_resid_pre": stream}, [site])[site]

    def _follow(self, trace: Trace, values: Mapping[str, Tensor], sites: Iterable[str]) -> dict[str, Tensor]:
        """The activations at `sites` after some edits, with their gradients."""
        seen: dict[str, Tensor] = {}

        def write(site: str, old: Tensor, hook: Any) -> Tensor:
            return values[site].to(old, copy=True)

        def keep(site: str, activation: Tensor, hook: Any) -> Tensor:
            seen[site] = activation.to("cpu", torch.float32, copy=True)
            return activation.detach()  # or the later layers would keep their activations for a backward pass

        hooks = [*((site, partial(write, site)) for site in values), *((site, partial(keep, site)) for site in sites)]
        run_hooked(self._model, trace.split, self._task, (), *hooks)
        return seen


def _written_at(site: str) -> str:
    """A write to TransformerLens's hook_resid_mid reaches the MLP and not the skip path, so we add to attention."""
    return site.replace("hook_resid_mid", "hook_attn_out")
