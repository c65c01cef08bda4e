"""Any model, seen as the probes expect one: with sites to read, and one logit per class."""

import hashlib
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import count, takewhile
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from ...core.errors import InputError
from ...core.host import defaults_of_its_host
from ...core.plugins.plugin import blaming
from ...tasks.task import Split, Task
from ..editing import LOGITS, Editor, HookEditor, residual_sites, run_hooked, trial_examples
from ..protocols import Reader, Weights
from ..transformer.editor import tuned_editor_for
from .hooked_modules import COMPILED, Forward, HookedModules, unwrapped
from .untouched import untouched

if TYPE_CHECKING:
    import pandas as pd

TRIAL_EXAMPLES = 5
COMPARED_EXAMPLES = 64


class UserModel:
    """It stands in for the model, which it does not change. Of a larger vocabulary, class k is logit k.

    A TransformerLens model is read at its hooks. Any other, and any that is given `sites` or `forward`, is read at
    the outputs of its modules. With `reads_tuned`, one that is our transformer is read as a study reads it.
    """

    def __init__(
        self,
        model: Any,
        task: Task,
        name: str = "model",
        sites: Sequence[str] | None = None,
        forward: Forward | None = None,
        reads_tuned: bool = False,
    ) -> None:
        model = unwrapped(model)
        _check_fits(model, task, name)
        self.model, self.task, self._name, self._reads_tuned = model, task, name, reads_tuned
        self.parameters, self.state_dict = model.parameters, model.state_dict
        with untouched(model, task.seed):
            by_hooks = is_hooked(model) and sites is None and forward is None
            self.modules = None if by_hooks else HookedModules(model, task, name, forward)
            self._hooked = self.modules or model
            self.hook_dict, self.hooks = self._hooked.hook_dict, self._hooked.hooks
            stream = self._stream() if self.modules is None else dict.fromkeys(self.modules.chosen(sites))
        self.sites = tuple(stream)
        by_position = all(each is not None and each.ndim == 3 for each in stream.values())
        self.is_standard = by_position and len(stream) > 1 and self.sites == residual_sites(len(stream) - 1)
        self.cfg = SimpleNamespace(n_layers=len(self.sites) - 1)

    def __call__(self, tokens: Tensor, **extras: Tensor) -> Float[Tensor, "example pos cls"]:
        task = self.task
        with blaming(f"{self._name}, on tokens of shape {tuple(tokens.shape)}"), defaults_of_its_host(self.model):
            logits = self._hooked(tokens, **extras)
        if isinstance(logits, Tensor) and logits.ndim == 2:
            logits = logits[:, None].expand(-1, 1 if task.n_features else tokens.shape[1], -1)
        if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[2] < task.n_classes:
            gave = f"the shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"{self._name}: it gave {gave}; return logits for the task's {task.n_classes} classes")
        return logits[..., : task.n_classes]

    @torch.inference_mode(False)  # a tensor that the model caches must stay fit for training
    @torch.no_grad()
    def read(self, split: Split) -> tuple[Float[Tensor, "example cls"], dict[str, Tensor]]:
        logits, seen = run_hooked(self, split, self.task, self.sites)
        # One vector per example counts as that of every position.
        spread = {site: x[:, None].expand(-1, len(self.task.alphabets), -1) for site, x in seen.items() if x.ndim == 2}
        return logits, {site: spread.get(site, seen[site]) for site in (*self.sites, LOGITS) if site in seen}

    def reader(self) -> Reader:
        """For the weights as they are now. The tuned one must first give the same activations in a trial."""
        editor = tuned_editor_for(self.model, self.task) if self._reads_tuned and self.is_standard else None
        if editor is None or self.modules:
            return self.read
        tuned, trial = editor.reader(), trial_examples(self.task, COMPARED_EXAMPLES)
        (logits, seen), (own_logits, own) = tuned(trial), self.read(trial)
        return tuned if _agree([logits, *map(seen.__getitem__, own)], [own_logits, *own.values()]) else self.read

    def digest(self) -> str:
        """A hash of its weights."""
        digest = hashlib.sha256()
        for weight in self.parameters():
            digest.update(weight.detach().cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def weights(self) -> Weights:
        """A copy of its state on the CPU, under the names that it has without torch.compile."""
        state = {name: each for name, each in self.state_dict().items() if isinstance(each, Tensor)}
        copies = (each.to("cpu", copy=True, memory_format=torch.contiguous_format) for each in state.values())
        return {name.replace(f"{COMPILED}.", ""): copy for name, copy in zip(state, copies, strict=True)}

    @property
    def leaves_out_layers(self) -> bool:
        """Whether the user's sites lack some of the usual ones."""
        return self.modules is not None and not set(self.modules.chosen(None)) <= set(self.sites)

    @property
    def editable(self) -> tuple[str, ...]:
        return self.editor.sites

    @cached_property
    def editor(self) -> HookEditor:
        """It finds its sites by trial runs, so it is made only when asked for."""
        if self.modules:
            layouts = self.modules.layouts
            whole = [site for site in layouts if site in self.sites and not layouts[site].is_averaged]
            with untouched(self.model, self.task.seed):
                return HookEditor(copy(self), self.task, whole, self.sites[-1])
        if not self.is_standard:
            raise InputError(
                f"{self._name}: this probe edits the hooks hook_embed and blocks.N.hook_resid_post; "
                "give it those with a vector at each position, name modules in `sites`, or use probes that only read"
            )
        with untouched(self.model, self.task.seed):
            return HookEditor(copy(self), self.task)  # a copy, or a circle of references would keep the model alive

    def fastest_editor(self) -> Editor:
        """The transformer's tuned editor, if it fits the model and gives the same activations in a trial."""
        hooked, tuned = self.editor, None if self.modules else tuned_editor_for(self.model, self.task)
        if tuned is None or tuned.sites != hooked.sites:
            return hooked
        traces = (editor.trace(trial_examples(self.task, COMPARED_EXAMPLES)) for editor in (tuned, hooked))
        return tuned if _agree(*([trace.logits, *trace.activations.values()] for trace in traces)) else hooked

    @torch.no_grad()
    def _stream(self) -> dict[str, Tensor]:
        """The usual sites. A model without them has each hook that holds vectors, in the order of its computation."""
        layers = len(list(takewhile(lambda layer: f"blocks.{layer}.hook_resid_post" in self.hook_dict, count())))
        trial = self.task.heldout.take(torch.arange(TRIAL_EXAMPLES) % len(self.task.heldout))
        usual = residual_sites(layers) if layers and "hook_embed" in self.hook_dict else ()
        seen = run_hooked(self, trial, self.task, usual or self.hook_dict)[1]
        if missing := [site for site in usual if site not in seen]:
            raise InputError(f"{self._name}: it never calls its hook {missing[0]}; pass the activations through it")
        shapes = ((TRIAL_EXAMPLES, len(self.task.alphabets)), (TRIAL_EXAMPLES,))
        seen.pop(LOGITS, None)
        if stream := {site: seen[site] for site in usual or seen if usual or seen[site].shape[:-1] in shapes}:
            return stream
        raise InputError(
            f"{self._name}: none of its hooks holds a vector per example or per position; "
            "add HookPoints named hook_embed and blocks.N.hook_resid_post"
        )


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    return all(torch.allclose(*pair, rtol=1e-4, atol=1e-4) for pair in zip(ours, theirs, strict=True))


def site_table(model: Any, task: Task, forward: Forward | None) -> "pd.DataFrame":
    import pandas as pd

    seen = UserModel(model, task, forward=forward)
    with untouched(seen.model, task.seed):
        modules = seen.modules or HookedModules(seen.model, task, "model")
    usual = {seen.hook_dict[site]: site for site in seen.sites}
    rows = [
        (str(usual.get(module, site)), type(module).__name__, modules.layouts[site].shape, module in usual)
        for site, module in modules.hook_dict.items()
    ]
    return pd.DataFrame(rows, columns=["site", "module", "shape", "default"])


def is_hooked(model: Any) -> bool:
    return hasattr(model, "hook_dict") and hasattr(model, "hooks")


def _check_fits(model: Any, task: Task, name: str) -> None:
    """Refuse a model without weights, or whose config says that it is too small for the task."""
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{name}: a {type(model).__name__} is no torch.nn.Module; give the model itself")
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        raise InputError(f"{name}: its lazy layers have no weights yet; run it on one batch first")
    if next(model.parameters(), None) is None:
        raise InputError(f"{name}: it has no weights; give it some")
    needs = {"d_vocab": task.n_tokens, "d_vocab_out": task.n_classes, "n_ctx": len(task.alphabets)}
    for key, needed in needs.items() if is_hooked(model) else ():
        if 0 < (size := getattr(getattr(model, "cfg", None), key, None) or needed) < needed:
            raise InputError(f"{name}: its cfg.{key} is {size}, and the task needs {needed}; give the model's own task")
