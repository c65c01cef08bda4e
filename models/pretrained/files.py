"""Finding a language model's files, in a folder or on the Hugging Face Hub, and pinning which ones they are."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.files import absolute, exists, is_file

CONFIG, WEIGHTS, SHARD_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
COMMIT = re.compile(r"[0-9a-f]{40}")
MOST_WEIGHTS = 2 * 10**9
PYTHIA = "EleutherAI/pythia-14m"
EXAMPLE = f"such as {PYTHIA}"


class ModelFiles(NamedTuple):
    source: str
    folder: Path
    pin: str
    """The hub's commit, or a hash of a folder's config and weights."""


def resolved_source(source: str) -> str:
    """A folder as an absolute path, so that it means the same to every worker and from any directory."""
    return source if HUB_NAME.fullmatch(source) and not exists(source) else absolute(source)


def locate(source: str, revision: str, pin: str) -> ModelFiles:
    """The files behind a resolved source: those of `pin`, unless that is "auto"."""
    if not Path(source).is_absolute():
        if pin != "auto" and not COMMIT.fullmatch(pin):
            raise InputError(f'model.pin: {pin} is no commit of {source}; use a whole commit hash, or "auto"')
        return _from_hub(source, revision if pin == "auto" else pin)
    if revision != "main":
        raise InputError(f"model.revision: {source} is a folder, which has no revisions; remove the key")
    found = _from_folder(Path(source))
    if pin not in ("auto", found.pin):
        raise InputError(
            f"model.pin: {source} no longer holds the config and weights that were pinned; put those back, "
            'or train anew with model.pin = "auto" and another --out'
        )
    return found


@contextmanager
def refusing(source: str, problem: str, mend: str) -> Iterator[None]:
    """The libraries raise a dozen kinds of error for a bad model, in many lines each."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = re.split(r"\n|\. ", str(error).strip())[0][:160].rstrip(".") or type(error).__name__
        raise InputError(f"model.source: {source} {problem} ({cause}); {mend}") from error


def _from_folder(folder: Path) -> ModelFiles:
    if not is_file(folder / CONFIG):
        problem = f"holds no {CONFIG}" if exists(folder) and not is_file(folder) else "is no folder"
        raise InputError(f"model.source: {folder} {problem}; give a folder that save_pretrained wrote, or a hub name")
    causal_config(str(folder), folder)
    weights = _weight_files(str(folder), lambda name: path if (path := folder / name).is_file() else None)
    files = (folder / CONFIG, *weights)
    versions = tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files))
    return ModelFiles(str(folder), folder, _digest(files, versions))


@cache
def _digest(files: tuple[Path, ...], versions: object) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def _from_hub(name: str, revision: str) -> ModelFiles:
    mend = "check the name, model.revision, model.pin and the connection, or give a folder that save_pretrained wrote"
    with refusing(name, "is no folder and could not be downloaded", mend):
        config = fetch(name, CONFIG, revision)
        if config is None:
            raise InputError(f"model.source: {name} holds no {CONFIG}; give a causal language model, {EXAMPLE}")
        folder, commit = config.parent, config.parent.name
        causal_config(name, folder)  # before the weights, which may be gigabytes
        _weight_files(name, lambda file: fetch(name, file, commit))
    return ModelFiles(name, folder, commit)


def fetch(name: str, file: str, revision: str) -> Path | None:
    """The cache comes first, so that a name keeps its meaning here and needs no network a second time."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(name, file, revision=revision)
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None  # else the hub is known to lack it
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except hub.errors.RemoteEntryNotFoundError:
        return None


def _weight_files(source: str, find: Callable[[str], Path | None]) -> list[Path]:
    """Safetensors only: other formats are pickles, which can hold code."""
    if whole := find(WEIGHTS):
        return [whole]
    mend = "load the model with transformers, write it with save_pretrained and give that folder"
    if (index := find(SHARD_INDEX)) is None:
        raise InputError(f"model.source: {source} holds no {WEIGHTS}; {mend}")
    with refusing(source, f"has a damaged {SHARD_INDEX}", mend):
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    shards = {name: find(name) if str(name).endswith(".safetensors") else None for name in names}
    if absent := [name for name, shard in shards.items() if shard is None]:
        raise InputError(f"model.source: {source} lacks its shard {absent[0]} as safetensors; {mend}")
    return [index, *filter(None, shards.values())]


def causal_config(source: str, folder: Path) -> Any:
    """A new copy of the model's config, if it is that of a causal model which transformers itself implements."""
    import transformers as hf

    mend = f"give a causal language model, {EXAMPLE}"
    with refusing(source, f"has a {CONFIG} that cannot be read", mend), quiet_transformers():
        written = json.loads((folder / CONFIG).read_bytes())
        kind = written.get("model_type")
        if kind not in hf.CONFIG_MAPPING:
            own_code = "needs code of its own, which is never run"
            problem = own_code if "auto_map" in written else f"has the unknown model_type {kind!r}"
            raise InputError(f"model.source: {source} {problem}; {mend}")
        # A config can name kernels to fetch and other weight files to read.
        for key in ("auto_map", "attn_implementation", "_attn_implementation", "transformers_weights"):
            written.pop(key, None)
        config = hf.CONFIG_MAPPING[kind].from_dict(written)
    encoder = type(config) in hf.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if encoder or config.is_encoder_decoder or type(config) not in hf.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"model.source: {source} is a {kind} model, which is not causal; {mend}")
    if getattr(config, "quantization_config", None):
        raise InputError(f"model.source: {source} is quantised; give the model that it was made from")
    if (size := _n_weights(source, config.to_json_string(use_diff=False), kind)) > MOST_WEIGHTS:
        raise InputError(
            f"model.source: {source} has {size:,} weights, over the limit of {MOST_WEIGHTS:,}; give a smaller model"
        )
    return config


@cache
def _n_weights(source: str, config: str, model_type: str) -> int:
    import torch
    import transformers as hf

    with refusing(source, "cannot be built", f"check its {CONFIG}"), quiet_transformers(), torch.device("meta"):
        kind = hf.CONFIG_MAPPING[model_type]
        model_class: Any = hf.MODEL_FOR_CAUSAL_LM_MAPPING[kind]
        return int(model_class(kind.from_dict(json.loads(config))).num_parameters())


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its progress bars and load reports would break into ours."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda make_bar, args, kwargs: make_bar(*args, **kwargs | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
