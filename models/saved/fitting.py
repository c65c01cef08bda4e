"""A saved state under the names of a model's own. Every key must be there, with its shape, and no other."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.phrases import count
from .files import State

WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
SHOWN = 3


class KeysError(InputError):
    def __init__(self, missing: Collection[str], unexpected: Collection[str]) -> None:
        faults = [
            f"{count(len(keys), f'{kind} key')} ({', '.join([*keys][:SHOWN])}{', …' * (len(keys) > SHOWN)})"
            for kind, keys in (("missing", missing), ("unexpected", unexpected))
            if keys
        ]
        mend = "give the study the model and the options that it was trained with"
        mend += ", or pick the model's part of it with a prefix" * (not missing)
        super().__init__(f"it has {' and '.join(faults)}; {mend}")
        self.n_faults = len(missing) + len(unexpected)


def shape_error(key: str, saved: Iterable[int], own: Iterable[int]) -> InputError:
    return InputError(
        f"its {key} has the shape {tuple(saved)}, and the model's has {tuple(own)}; "
        "give the study the task and the model's options that it was trained with"
    )


def _by_plain_name(keys: Iterable[str]) -> dict[str, str]:
    """Without the parts that torch.compile and parallel wrappers add, unless that makes two names one."""
    plain = {key: ".".join(part for part in key.split(".") if part not in WRAPPERS) for key in keys}
    uses = Counter(plain.values())
    return {name if uses[name] == 1 else key: key for key, name in plain.items()}


def _outer_prefix(saved: Iterable[str], own: Collection[str]) -> str:
    """What a module that holds the model, such as a LightningModule, puts before the most of its keys."""
    starts = ((key, at) for key in saved for at in range(len(key)) if at == 0 or key[at - 1] == ".")
    found = Counter(key[:at] for key, at in starts if key[at:] in own)
    return max(found, key=lambda prefix: (found[prefix], -len(prefix)), default="")


def _ties(own: Mapping[str, Any]) -> list[list[str]]:
    """The keys, in groups that name one tensor."""
    groups = defaultdict(list)
    for key, each in own.items():
        is_placed = isinstance(each, Tensor) and each.numel()
        groups[(each.data_ptr(), each.shape, each.stride()) if is_placed else key].append(key)
    return list(groups.values())


def fitted(state: State, own: Mapping[str, Any]) -> State:
    """`own` is the model's state. Of tied weights one is enough, since safetensors stores no more."""
    saved, names = _by_plain_name(state), _by_plain_name(own)
    prefix = _outer_prefix(saved, names)
    keys = {key: saved[prefix + name] for name, key in names.items() if prefix + name in saved}
    groups, used = _ties(own), set(keys.values())
    missing = [group[0] for group in groups if keys.keys().isdisjoint(group)]
    if (unexpected := [key for key in state if key not in used]) or missing:
        raise KeysError(missing, unexpected)
    whole: State = {}
    for group in groups:
        first, *others = (keys[key] for key in group if key in keys)
        if isinstance(wanted := own[group[0]], Tensor):
            _check(first, state[first], wanted)
        if differing := [key for key in others if not torch.equal(state[key], state[first])]:
            raise InputError(
                f"its {first} and {differing[0]} differ, and the model ties them; build it without the tie"
            )
        whole |= dict.fromkeys(group, state[first])
    return whole


def _check(key: str, saved: Any, own: Tensor) -> None:
    if not isinstance(saved, Tensor):
        raise InputError(f"its {key} is no plain tensor; save a state dict that is whole and not quantised")
    if not torch.nn.parameter.is_lazy(own) and saved.shape != own.shape:
        raise shape_error(key, saved.shape, own.shape)
    if (saved.is_floating_point(), saved.is_complex()) != (own.is_floating_point(), own.is_complex()):
        raise InputError(f"its {key} is {saved.dtype}, and the model's is {own.dtype}; save it as the model has it")
