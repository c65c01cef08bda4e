"""The fastest editor that is exact for a model which a user hands over."""

from typing import Any

import torch

from ...tasks.task import Task
from ..editing import Editor, trial_examples
from ..transformer.editor import TunedEditor
from ..transformer.network import MOST_POSITIONS, Network
from .user_model import UserModel

TRIAL_EXAMPLES = 64


def editor_for(seen: UserModel) -> Editor:
    """The tuned editor if the model has our transformer's weights, no hooks, and the same activations in a trial."""
    hooked = seen.editor
    tuned = _tuned_editor(seen.model, seen.task)
    if tuned is None or tuned.sites != hooked.sites:
        return hooked
    trial = trial_examples(seen.task, TRIAL_EXAMPLES)
    ours, theirs = ([trace.logits, *trace.activations.values()] for trace in (tuned.trace(trial), hooked.trace(trial)))
    agree = all(torch.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in zip(ours, theirs, strict=True))
    return tuned if agree else hooked


def _tuned_editor(model: Any, task: Task) -> TunedEditor | None:
    cfg, n_positions = getattr(model, "cfg", None), len(task.alphabets)
    if cfg is None or getattr(cfg, "d_vocab_out", None) != task.n_classes:
        return None
    if task.train.extras or task.readout_from_end != -1 or n_positions > MOST_POSITIONS:
        return None
    # A hook of the user's that does nothing to an unedited run may still act on an edited one.
    # The bridge's blocks have some of their own.
    modules = [*model.modules(), *model.hook_dict.values()]
    hooks = [hook for each in modules for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values())]
    if not all(getattr(hook, "__module__", "").endswith("generalized_components.block") for hook in hooks):
        return None
    try:
        sizes = (cfg.d_vocab, n_positions, cfg.d_vocab_out, cfg.d_model, cfg.n_layers, cfg.n_heads)
        network = Network(*sizes, 0 if cfg.attn_only else cfg.d_mlp, cfg.act_fn, cfg.normalization_type or "none")
        shapes = network.state_shapes()
    except (AttributeError, KeyError):  # the config of another kind of model
        return None
    state = model.state_dict()
    alike = all(name in state and state[name].shape == shape for name, shape in shapes.items())
    embedding = state.get("embed.weight")
    if not alike or embedding.dtype != torch.float32 or not hasattr(torch.nn.functional, str(cfg.act_fn)):
        return None
    return TunedEditor(network, state, str(embedding.device))
