"""Safetensors files that carry their own checksum, for those that no `run.json` lists."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from .files import CHECKSUM, reading, write_file


def _checksum(owner: str, tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps([owner, notes], sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_sealed(path: Path, owner: str, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
    """`owner` enters the checksum, so that a sound file in another's place is found out too."""
    write_file(path, save(tensors, notes | {CHECKSUM: _checksum(owner, tensors, notes)}))


def read_sealed(
    path: Path, owner: str, *, older_notes: frozenset[str] = frozenset()
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes. A file with just `older_notes` is an earlier release's, and has no checksum."""
    with reading(path), safe_open(path, "pt") as saved:
        notes, names = dict(saved.metadata() or {}), saved.keys()
        tensors = {name: saved.get_tensor(name) for name in names}
        is_older = older_notes and notes.keys() == older_notes
        if not is_older and notes.pop(CHECKSUM, None) != _checksum(owner, tensors, notes):
            raise ValueError("its checksum differs")
    return tensors, notes
