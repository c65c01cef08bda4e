"""A language model without its vocabulary, and copies of it that take a task's tokens."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import InputError
from ...tasks.task import Task
from ..architecture import EMBEDDING, normal
from ..protocols import Weights
from .files import EXAMPLE, ModelFiles, causal_config, quiet_transformers, refusing

READOUT = "unembed.weight"
USUAL_DEVIATION = 0.02


@dataclass(frozen=True, eq=False)
class Body:
    """Runs share one, so its `model` is never run or changed."""

    source: str
    model: Any
    embedding_deviation: float
    """Of the original embeddings' entries: the size of input that the blocks expect."""
    trials: dict[tuple[int, ...], Any] = field(default_factory=dict)
    """What running it showed, by the shape of the task."""

    def new_vocabulary(self, seed: int, task: Task) -> Weights:
        """An embedding of the task's tokens, and a read-out of its classes."""
        table, head = self.model.get_input_embeddings().weight, self.model.get_output_embeddings().weight
        embedding = normal(seed, EMBEDDING, self.embedding_deviation, task.n_tokens, table.shape[1])
        return {EMBEDDING: embedding, READOUT: normal(seed, READOUT, USUAL_DEVIATION, task.n_classes, head.shape[1])}

    def with_vocabulary(self, weights: Weights, *, shared: bool) -> Any:
        """A transformers model with this vocabulary. If `shared`, the other weights are the body's own, frozen."""
        same = {id(weight): nn.Parameter(weight.data, False) for weight in self.model.parameters()} if shared else {}
        model = deepcopy(self.model, same)
        _set_vocabulary(model, weights[EMBEDDING].clone(), weights[READOUT].clone())
        return model

    def hooked(self, weights: Weights, *, shared: bool) -> Any:
        """The same as a TransformerLens model."""
        return bridged(self.with_vocabulary(weights, shared=shared), self.source)


def bridged(model: Any, name: str) -> Any:
    """A transformers model as a TransformerLens model, which takes over its modules."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    n_logits = len(model.get_output_embeddings().weight)
    with torch.random.fork_rng(devices=[]):  # splitting attention's weights draws some, and discards them
        bridge = build_bridge_from_module(model, type(model).__name__, hf_config=model.config, model_name=name)
    bridge.cfg.d_vocab_out = n_logits
    return bridge.eval()


@lru_cache(maxsize=2)
def load_body(files: ModelFiles, n_layers: int) -> Body:
    """The first `n_layers` blocks and the final norm, in float32 and with dropout off."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    config = causal_config(files.source, files.folder)
    mend = f"give a whole causal language model, {EXAMPLE}"
    with refusing(files.source, "cannot be loaded", mend), quiet_transformers(), torch.random.fork_rng(devices=[]):
        config.num_hidden_layers, config.use_cache = n_layers, False
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:n_layers]
        model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        plain = {"config": config, "dtype": torch.float32, "attn_implementation": "eager"}
        safe = {"use_safetensors": True, "local_files_only": True, "trust_remote_code": False}
        reporting_gaps = {"output_loading_info": True, "ignore_mismatched_sizes": True}
        model, report = model_class.from_pretrained(files.folder, **plain, **safe, **reporting_gaps)
        embedding, readout = model.get_input_embeddings().weight.data, model.get_output_embeddings().weight.data
    # transformers fills a gap with random numbers, which would pass for pretraining. The read-out is replaced anyway.
    gaps = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if absent := sorted(name for name in gaps if name.startswith(f"{model.base_model_prefix}.")):
        raise InputError(f"model.source: {files.source} has no weight {absent[0]} that fits its config; {mend}")
    model.config.tie_word_embeddings = False
    model.config.bos_token_id = model.config.eos_token_id = model.config.pad_token_id = None
    _set_vocabulary(model, embedding[:1], readout[:1])
    for weight in model.parameters():
        weight.data = weight.data.clone()  # or it would be a map of the file, and change with that
    return Body(files.source, model.eval(), float(embedding.numpy().std(dtype="float64")))


def random_body(body: Body, seed: int, deviation: float) -> Body:
    """The same architecture, with nothing learnt. Matrices are drawn here, so that no release can change them."""
    config = deepcopy(body.model.config)
    with quiet_transformers(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = type(body.model)(config).float()
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data = normal(seed, name, deviation, *weight.shape)
    return replace(body, model=model.eval())


def _set_vocabulary(model: Any, embedding: Tensor, readout: Tensor) -> None:
    """The modules stay, since some scale what they look up."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    table.weight, table.num_embeddings, table.padding_idx = nn.Parameter(embedding), len(embedding), None
    head.weight, head.out_features, head.bias = nn.Parameter(readout), len(readout), None
    model.config.vocab_size = len(embedding)
