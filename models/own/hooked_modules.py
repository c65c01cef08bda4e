"""Any `nn.Module` with the hooks of a TransformerLens model, in which the output of each module is a site."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from inspect import Parameter, signature
from typing import Any
from weakref import ref

import torch
from jaxtyping import Float
from torch import Tensor, nn

from ...core.errors import InputError
from ...core.host import defaults_of_its_host
from ...core.plugins.plugin import blaming
from ...tasks.task import Task
from ..editing import Hook, ModuleName, inputs_for, trial_examples
from .layout import Layout, floats_in, replaced
from .probabilities import Squashings
from .usual_sites import Call, Input, usual_sites

Forward = Callable[..., Any]
"""From the model, the inputs and any further ones by keyword, to the logits or an output that holds them."""

TRIAL_SIZES = (3, 5)
COMPILED = "_orig_mod"


def unwrapped(model: Any) -> Any:
    """Without torch.compile's and data parallelism's wrappers, which share its weights."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if COMPILED in getattr(model, "_modules", ()) else model


def _named_modules(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in model.named_children():
        yield prefix + name, unwrapped(child)
        yield from _named_modules(unwrapped(child), f"{prefix}{name}.")


def _usual_forward(keyword: str | None, model: nn.Module, inputs: Tensor, /, **extras: Tensor) -> Any:
    first = next(iter(signature(model.forward).parameters.values()), None)
    keyword = keyword or (first.name if first and first.kind is Parameter.KEYWORD_ONLY else None)
    return model(**{keyword: inputs}, **extras) if keyword else model(inputs, **extras)


class HookedModules:
    """It adds hooks only while it runs. Make it under `untouched`, since it finds the layouts by trial runs."""

    def __init__(self, model: nn.Module, task: Task, name: str, forward: Forward | None = None) -> None:
        self._model, self._task, self._name = model, task, name
        self._forward = forward or partial(_usual_forward, task.keyword)
        first_names = {module: name for name, module in reversed([*_named_modules(model)])}
        self._modules = {
            name: each for each, name in first_names.items() if not isinstance(each, torch.jit.ScriptModule)
        }
        self._tapped: dict[nn.Module, Input] = {}
        called = self._trial(TRIAL_SIZES[0])[0].walk()
        for read_out in [call for call in called if isinstance(call.module, nn.Linear)][-1:]:
            self._tapped[read_out.module] = self._modules[f"{read_out.name}.input"] = Input()
        with Squashings() as squashings:
            roots, outputs = zip(*map(self._trial, TRIAL_SIZES), strict=True)
        self._read_logits(outputs)
        self._inverse = squashings.inverse_for(_candidates(outputs[-1])[self._logits_at])
        self._counts = Counter(call.name for call in roots[0].walk())
        convolves = any(isinstance(module, nn.Conv1d) for module in self._modules.values())
        shapes = [{call.name: call.shape for call in root.walk() if call.shape} for root in roots]
        layouts = {
            ModuleName(site): Layout.found(
                dict(zip(TRIAL_SIZES, (shape, shapes[1][site]), strict=True)), task, convolves
            )
            for site, shape in shapes[0].items()
            if self._counts[site] == 1 and site in shapes[1]
        }
        self.layouts: dict[str, Layout] = {site: layout for site, layout in layouts.items() if layout}
        """Of every site, in the order of their computation."""
        self.hook_dict: dict[str, nn.Module] = {site: self._modules[site] for site in self.layouts}
        self._usual = usual_sites(roots[0], self._modules, list(self.layouts), self._logits.shape[-1])

    def chosen(self, wanted: Sequence[str] | None) -> tuple[str, ...]:
        """These sites, or else the usual ones, in the order of their computation."""
        if not self.layouts:
            raise InputError(
                f"{self._name}: it calls no module of its own whose output can be read; build it of modules, "
                "as in nn.Sequential(layer), and leave out torch.jit"
            )
        if wanted is None:
            wanted = self._usual or list(self.layouts)[-1:]
        names = [wanted] if isinstance(wanted, str) else wanted
        if not (isinstance(names, Sequence) and names and all(isinstance(each, str) for each in names)):
            raise InputError(f"sites: got {wanted!r}; give a list of module names, such as {self._usual}")
        modules = set()
        for name in names:
            own = name.replace(f"{COMPILED}.", "")
            own = own if own in self._modules else own.removeprefix("module.")
            modules.add(module := getattr(self._model, "hook_dict", {}).get(own, self._modules.get(own)))
            if module not in self.hook_dict.values():
                raise InputError(f"sites: {self._why_not(own)}; models.sites(model, task) lists those that can be read")
        return tuple(site for site, module in self.hook_dict.items() if module in modules)

    def _why_not(self, name: str) -> str:
        if name not in self._modules:
            nearest = "".join(f" (did you mean {each}?)" for each in get_close_matches(name, self.layouts, n=1))
            return f"{self._name} has no module {name!r}{nearest}"
        if self._counts[name] != 1:
            return f"{self._name} calls {name!r} {self._counts[name]} times in a pass, and a site needs one call"
        return f"the output of {name!r} has no floats for each example"

    def __call__(self, tokens: Tensor, **extras: Tensor) -> Float[Tensor, "example *pos cls"]:
        logits = self._logits.by_example(_candidates(self._run(tokens, extras))[self._logits_at])
        logits = self._inverse(logits) if self._inverse else logits
        if logits.shape[-1] == 1 and self._task.n_classes == 2:  # as for BCEWithLogitsLoss
            return torch.cat([torch.zeros_like(logits), logits], -1)
        return logits

    @contextmanager
    def hooks(self, fwd_hooks: Sequence[Hook]) -> Iterator[None]:
        with ExitStack() as added:
            for site, function in fwd_hooks:
                hook = partial(self._apply, self.layouts[site], function)
                added.enter_context(self._modules[site].register_forward_hook(hook))
            yield

    def _apply(self, layout: Layout, function: Callable[..., Any], module: nn.Module, inputs: Any, output: Any) -> Any:
        old = floats_in(output)[0]
        new = function(layout.view(old), hook=module)
        return None if new is None else replaced(output, old, layout.restored(new, old, self._task))

    def _tap(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*map(self._tapped[module], inputs[:1]), *inputs[1:])

    def _run(self, tokens: Tensor, extras: dict[str, Tensor]) -> Any:
        dtype = next((each.dtype for each in self._model.parameters() if each.is_floating_point()), torch.float32)
        inputs = tokens.unflatten(1, self._task.input_shape).to(dtype) if tokens.is_floating_point() else tokens
        extras = {key: each.to(dtype) if each.is_floating_point() else each for key, each in extras.items()}
        # The fast path of nn.TransformerEncoder skips its layers' hooks, or hands them nested tensors.
        was_fast = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with defaults_of_its_host(self._model), ExitStack() as added:
                for module in self._tapped:
                    added.enter_context(module.register_forward_pre_hook(self._tap, prepend=True))
                return self._forward(self._model, inputs.clone(), **extras)  # a first layer may work in place
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fast)

    @torch.no_grad()
    def _trial(self, n_examples: int) -> tuple[Call, Any]:
        stack, given = [Call("", self._model)], dict[str, Callable[[Tensor], bool]]()

        def enter(name: str, module: nn.Module, inputs: Any) -> None:
            stack[-1].inner.append(call := Call(name, module))
            stack.append(call)

        def leave(module: nn.Module, inputs: Any, output: Any) -> None:
            call = stack.pop()
            for first in floats_in(output)[:1]:
                call.shape, call.varies = tuple(first.shape), bool((first != first[:1]).any())
                if isinstance(module, Input):
                    call.repeats = [name for name, is_given in given.items() if is_given(first)]
                given[call.name] = _recogniser(first)

        tokens, extras = inputs_for(self._model, trial_examples(self._task, n_examples))
        shape = (n_examples, *self._task.input_shape) if self._task.n_features else tuple(tokens.shape)
        with ExitStack() as added, blaming(f"{self._name}, on inputs of shape {shape}"):
            for name, module in self._modules.items():
                added.enter_context(module.register_forward_pre_hook(partial(enter, name)))
                added.enter_context(module.register_forward_hook(leave))
            return stack[0], self._run(tokens, extras)

    def _read_logits(self, outputs: Sequence[Any]) -> None:
        """Among several tensors, they are the first with exactly the task's classes, or else the first with more."""
        task, fits = self._task, []
        for place, pair in enumerate(zip(*map(_candidates, outputs), strict=False)):
            layout = Layout.found({n: tuple(each.shape) for n, each in zip(TRIAL_SIZES, pair, strict=True)}, task)
            if layout and (len(layout.shape) == 1 or layout.shape[:-1] in ((1,), (len(task.alphabets),))):
                width = layout.shape[-1]
                if width >= task.n_classes or (width, task.n_classes) == (1, 2):
                    fits.append((width not in (1, task.n_classes), place, layout))
        if not fits:
            shapes = " and ".join(str(tuple(each.shape)) for each in _candidates(outputs[0]))
            gave = f"the shape {shapes}" if shapes else f"a {type(outputs[0]).__name__}"
            raise InputError(
                f"{self._name}: for {TRIAL_SIZES[0]} examples it gave {gave}; return logits for the task's "
                f"{task.n_classes} classes in the last axis, or pass forward=lambda model, x: ... that does"
            )
        _, self._logits_at, self._logits = min(fits)


def _recogniser(tensor: Tensor) -> Callable[[Tensor], bool]:
    """Whether another is this one as it is now, in any shape. Not by value, or sites would change in training."""

    def facts(x: Tensor) -> tuple[Tensor, tuple[int, int]]:
        return x if x._base is None else x._base, (x.numel(), 0 if x.is_inference() else x._version)

    base, state = ref(facts(tensor)[0]), facts(tensor)[1]
    return lambda other: facts(other)[0] is base() and facts(other)[1] == state


def _candidates(output: Any) -> list[Tensor]:
    named = output.get("logits") if isinstance(output, dict) else getattr(output, "logits", None)
    return floats_in(output if named is None else named)
