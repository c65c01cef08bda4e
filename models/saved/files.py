"""A checkpoint's files, in a folder or on the Hugging Face Hub, and the state dict that they hold."""

import hashlib
import json
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from ...core.errors import InputError
from ...core.phrases import listed
from ..pretrained.files import CONFIG, SHARD_INDEX, WEIGHTS, fetch

State = dict[str, Any]

INDEX = ".index.json"
IN_A_FOLDER = (WEIGHTS, SHARD_INDEX, "pytorch_model.bin", f"pytorch_model.bin{INDEX}")
USUAL_ENTRIES = ("state_dict", "model_state_dict", "model", "module", "net")


class Revision(NamedTuple):
    """A branch, tag or commit of a model on the Hub."""

    name: str
    revision: str

    def __str__(self) -> str:
        return f"hf://{self.name}@{self.revision}"


class SavedFiles(NamedTuple):
    weights: list[Path]
    config: Path | None = None
    """Where save_pretrained wrote one beside them."""

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in filter(None, (self.config, *self.weights)):
            with path.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()


@contextmanager
def _refusing(problem: str, mend: str) -> Iterator[None]:
    """The libraries raise many kinds of error, in many lines each."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = re.split(r"\n|\. ", str(error).strip())[0][:160].rstrip(".") or type(error).__name__
        raise InputError(f"{problem} ({cause}); {mend}") from error


def locate(source: Path | Revision) -> SavedFiles:
    """Of one file, a shards' index, a folder that save_pretrained wrote, or a revision, which is downloaded."""
    if isinstance(source, Revision):
        return _from_hub(source)
    if not source.exists():
        raise InputError("there is no such file or folder; check the path")
    folder = source if source.is_dir() else source.parent

    def find(name: str) -> Path | None:
        return folder / name if (folder / name).is_file() else None

    first = next(filter(None, map(find, IN_A_FOLDER)), None) if source.is_dir() else source
    if first is None:
        held = listed(sorted(each.name for each in folder.iterdir())[:5] or ["nothing"])
        raise InputError(
            f"the folder holds no {WEIGHTS} or pytorch_model.bin, whole or in shards, but {held}; "
            "add the name of the weights' file to the path"
        )
    return SavedFiles(_shards(first, find), find(CONFIG) if first.name in IN_A_FOLDER else None)


def _from_hub(source: Revision) -> SavedFiles:
    import huggingface_hub as hub

    def is_cached(file: str) -> bool:
        return isinstance(hub.try_to_load_from_cache(source.name, file, revision=source.revision), str)

    with _refusing("it could not be downloaded", "check its name, its revision and the connection"):
        # What is in the cache comes first, so that a second analysis needs no network.
        names = sorted(IN_A_FOLDER, key=lambda file: not is_cached(file))
        first = next(filter(None, (fetch(source.name, file, source.revision) for file in names)), None)
        if first is None:
            raise InputError(f"it holds no {WEIGHTS} or pytorch_model.bin; give a model that transformers saved")
        commit = first.parent.name
        return SavedFiles(
            _shards(first, lambda file: fetch(source.name, file, commit)), fetch(source.name, CONFIG, commit)
        )


def _shards(first: Path, find: Callable[[str], Path | None]) -> list[Path]:
    if not first.name.endswith(INDEX):
        return [first]
    with _refusing(f"{first.name} is damaged", "restore it"):
        names = sorted(set(json.loads(first.read_bytes())["weight_map"].values()))
        shards = {name: find(name) if Path(name).name == name else None for name in names}
    if absent := [name for name, shard in shards.items() if shard is None]:
        raise InputError(f"it lacks the shard {absent[0]}; put every shard beside {first.name}")
    return list(filter(None, shards.values()))


def read_state(files: SavedFiles, prefix: str | None = None) -> State:
    return state_in({key: value for path in files.weights for key, value in _content(path).items()}, prefix)


class _Skipped:
    """Stands for every class and function that a torch file names, so that none of them is imported or called."""

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _SkippedDict(_Skipped):
    """torch puts items into nothing but its own dicts, and any class that takes no arguments may be a kind of dict."""

    def __new__(cls, *arguments: Any) -> Any:
        return _Skipped() if arguments else OrderedDict()


CONTAINERS: dict[str, Callable[..., Any]] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def _content(path: Path) -> Mapping[Any, Any]:
    """The kind of file is told by its bytes, since people name them .pt, .pth, .bin, .ckpt or .tar."""
    with path.open("rb") as file:
        opening = file.read(9)
    if not (opening[8:] == b"{" or opening.startswith((b"PK", b"\x80"))):
        what = (
            "a Git LFS pointer" if opening == b"version h" else "no safetensors or torch file" if opening else "empty"
        )
        raise InputError(f"{path.name} is {what}; give a file that torch.save or safetensors wrote")
    with _refusing(f"{path.name} cannot be read", "if it is damaged or still being written, leave it out"):
        content = load_file(path) if opening[8:] == b"{" else _weights_only(path)
    if not isinstance(content, Mapping):
        what = "a whole pickled object" if isinstance(content, _Skipped) else f"a {type(content).__name__}"
        raise InputError(f"{path.name} holds {what}, and no state dict; save model.state_dict()")
    return content


def _weights_only(path: Path) -> Any:
    """Beside the weights, a file often holds objects, such as argparse's. They are passed over."""
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    for stand_in in (_Skipped, _SkippedDict):
        allowed = [(CONTAINERS.get(name, stand_in), name) for name in named]
        with suppress(pickle.UnpicklingError), torch.serialization.safe_globals([*allowed, _Skipped]):
            return torch.load(path, map_location="cpu", weights_only=True)
    raise InputError(
        f"{path.name} holds objects that only running its code could load; if you trust it, load it yourself "
        "and save its state dict alone, with torch.save's defaults"
    )


def _flattened(content: Mapping[Any, Any], prefix: str = "", depth: int = 3) -> State:
    """The tensors under dotted names."""
    flat: State = {}
    for key, value in content.items():
        if isinstance(value, Mapping) and depth:
            flat |= _flattened(value, f"{prefix}{key}.", depth - 1)
        elif isinstance(value, Tensor):
            flat[f"{prefix}{key}"] = value
    return flat


def _own_entry(content: Mapping[Any, Any]) -> State:
    """A training loop saves the state dict beside its optimiser and its step."""
    usual = (content[key] for key in USUAL_ENTRIES if isinstance(content.get(key), Mapping))
    if (entry := next(filter(_flattened, usual), None)) is not None:
        return _own_entry(entry)
    nested = {key: value for key, value in content.items() if isinstance(value, Mapping) and _flattened(value)}
    # An optimiser's state is nested deeper than a model's.
    states = [key for key, value in nested.items() if all(isinstance(each, Tensor) for each in value.values())]
    if len(states) == 1 and not str(states[0]).endswith("_extra_state"):
        return dict(nested[states[0]])
    return _flattened(content) if states[1:] else {str(key): value for key, value in content.items()}


def state_in(content: Mapping[Any, Any], prefix: str | None = None) -> State:
    """The model's part of what was saved. `prefix` picks that by its entry or by the start of its keys."""
    state = _own_entry(content)
    if prefix:
        start = prefix.removesuffix(".") + "."
        under = (
            {key.removeprefix(start): value for key, value in each.items() if key.startswith(start)}
            for each in (state, _flattened(content))
        )
        if not (picked := next(filter(None, under), None)):
            starts = dict.fromkeys(key.partition(".")[0] for key in (*state, *_flattened(content)))
            raise InputError(f"none of its keys starts with {start!r}; they start with {listed([*starts][:8] or '–')}")
        return picked
    if not _flattened(state):
        raise InputError('it holds no state dict; save model.state_dict(), alone or as the entry "model" of a dict')
    return state
