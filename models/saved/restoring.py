"""A model that has a checkpoint's weights."""

import gc
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...core.errors import InputError
from ...core.options import Options
from ...tasks.task import Task
from ..architecture import Architecture
from ..own.function_model import FunctionModel, with_hooks
from ..pretrained.body import bridged
from ..pretrained.files import CONFIG, causal_config, quiet_transformers, refusing
from .files import State
from .fitting import KeysError, fitted, shape_error


class Restorer:
    """It builds a study's model once, and gives it one checkpoint's weights after another.

    If the study `names` no model, a checkpoint that has a config is the language model which that describes.
    With `by_modules` the model is to be read at its modules, so it is given no hooks that it lacks.
    """

    def __init__(
        self, kind: type[Architecture], options: Options, task: Task, *, names: bool, by_modules: bool
    ) -> None:
        self._kind, self._options, self._task, self._names = kind, options, task, names
        self._by_modules, self.has_built = by_modules, False
        self._forms: list[Any] = []
        """The model, and then any other module that has its weights under other names."""
        self._architecture: Architecture | None = None

    def __call__(self, state: State, config: Path | None = None) -> Any:
        self.has_built = True
        if config and not self._names:
            gc.collect()  # a bridge is full of circles, which would keep the last one alive
            return _language_model(state, config, self._task, self._by_modules)
        self._forms = self._forms or self._built()
        try:
            return self._loaded(state)
        except KeysError as error:
            hint = f". Without [model], the language model of its {CONFIG} is built" * bool(config)
            raise InputError(f"{error}{hint}") from None

    def _built(self) -> list[Any]:
        if issubclass(self._kind, FunctionModel):
            own = self._kind.returned(self._options, self._task, self._task.seed)
            if (hooked := with_hooks(own, self._task)) is own:
                return [own]
            return [own, hooked] if self._by_modules or self._task.n_features else [hooked, own]
        self._kind.check_inputs(self._task)
        self._architecture = architecture = self._kind(self._options, self._task)  # type: ignore[call-arg]
        if not architecture.sites:
            raise InputError("model.name: it has no weights to load; name the model that was trained")
        return [architecture.build(architecture.initial_weights(0))]

    def _loaded(self, state: State) -> Any:
        model, errors = self._forms[0], []
        for form in self._forms:
            try:
                form.load_state_dict(fitted(state, form.state_dict(keep_vars=True)))
                return model
            except KeysError as error:
                errors.append(error)
        if self._architecture:  # reachlens's own checkpoints hold only what it trains
            with suppress(KeysError):
                weights = fitted(state, self._architecture.initial_weights(0))
                return self._architecture.build(weights)
        if hasattr(model, "save_pretrained"):  # which may write other names than the model has
            renamed = _from_state(type(model), deepcopy(model.config), state).state_dict()
            model.load_state_dict(fitted(renamed, model.state_dict()))
            return model
        raise min(errors, key=lambda error: error.n_faults)


def _from_state(kind: Any, config: Any, state: State) -> Any:
    """transformers knows its models' older names and ties. It would fill a gap with random numbers."""
    plain = {"config": config, "dtype": torch.float32, "attn_implementation": "eager"}
    reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    with quiet_transformers(), torch.random.fork_rng(devices=[]):
        model, report = kind.from_pretrained(None, state_dict=state, **plain, **reporting)
    if report["missing_keys"] or report["unexpected_keys"]:
        raise KeysError(sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
    for mismatch in sorted(report["mismatched_keys"]):
        raise shape_error(*mismatch)
    return model


def _language_model(state: State, config_file: Path, task: Task, by_modules: bool) -> Any:
    """It keeps its own vocabulary: the task's token k is its token k, and the task's class k its logit k."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    try:
        config = causal_config("it", config_file.parent)
        config.use_cache = False
        model = _from_state(MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], config, state)
        if (size := len(model.get_input_embeddings().weight)) < task.n_tokens:
            raise InputError(f"it knows {size:,} tokens, and the task has {task.n_tokens:,}; give the model's own task")
        _keep_logits(model.get_output_embeddings(), task.n_classes)
        with refusing("it", "does not run under TransformerLens", "read it at its modules"):
            return model if by_modules else bridged(model, config.model_type)
    except InputError as error:
        if not str(error).startswith("model.source: "):
            raise
        problem = str(error).removeprefix("model.source: ").rpartition("; ")[0]
        raise InputError(f"{problem}; give the study a [model] that builds it") from None


def _keep_logits(head: nn.Linear, n_classes: int) -> None:
    """The rest are never read, and would be most of the memory."""
    head.weight = nn.Parameter(head.weight.data[:n_classes])
    head.bias = head.bias if head.bias is None else nn.Parameter(head.bias.data[:n_classes])
    head.out_features = len(head.weight)
