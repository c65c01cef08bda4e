"""A pretrained causal language model that learns a task's invented tokens."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, ModelWrapValidatorHandler, PositiveInt, model_validator
from torch import Tensor

from ...core.errors import InputError
from ...core.options import Options
from ...core.seeding import rng_for
from ...tasks.task import Split, Task
from ..architecture import EMBEDDING, Architecture, to_device
from ..editing import HookEditor, residual_sites
from ..plain import PlainEngine, read_hooked
from ..protocols import Engine, Execution, Reader, Weights, is_tuned
from .body import READOUT, USUAL_DEVIATION, Body, load_body, random_body
from .files import EXAMPLE, PYTHIA, causal_config, locate, refusing, resolved_source
from .shared_prefixes import MOST_POSITIONS, SharedPrefixes

TRIAL_EXAMPLES = 16
TOLERANCE = 2e-3  # of the largest value; Pythia's attention scores are large enough to magnify rounding


class PretrainedOptions(Options):
    source: str = Field(PYTHIA, min_length=1, description="a hub name, or a folder that save_pretrained wrote")
    revision: str = Field("main", min_length=1, description="a branch, tag or commit on the hub")
    pin: str = Field("auto", min_length=1, description='"auto", or the pin that a study.toml gives')
    n_layers: PositiveInt | Literal["auto"] = Field("auto", description='a number of first blocks, or "auto": all')
    weights: Literal["pretrained", "random", "library-init"] = Field(
        "pretrained", description='"pretrained", "random" (at init_scale) or "library-init" (at the config\'s scale)'
    )
    init_scale: float = Field(0.8, gt=0, description='a positive deviation of "random" matrices, times √width')
    trained: Literal["embeddings", "all"] = Field("embeddings", description='"embeddings" (and read-out) or "all"')

    @model_validator(mode="wrap")
    @classmethod
    def _pinned(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Checkpoints lack the frozen weights, so a run's id and its study.toml must say which they were."""
        given = validate(values)
        # A name that is pinned stays a name, even where a folder happens to have it too.
        source = given.source if len(given.pin) == 40 else resolved_source(given.source)
        files = locate(source, given.revision, given.pin)
        with refusing(source, "has no plain stack of blocks", f"give a causal language model, {EXAMPLE}"):
            depth = causal_config(source, files.folder).num_hidden_layers
        n_layers = depth if given.n_layers == "auto" else given.n_layers
        if n_layers > depth:
            raise InputError(f"model.n_layers: got {n_layers}, and {source} has {depth}; use at most that")
        return given.model_copy(update={"source": source, "pin": files.pin, "n_layers": n_layers})


class Trial(NamedTuple):
    """What running the model showed. A config cannot be trusted to say it."""

    editable: tuple[str, ...]
    live: dict[str, torch.Size]
    """The shape of each weight that reaches the logits. A bridge also keeps fused ones that it has split."""
    shares_prefixes: bool


class SeparateEngines(Engine):
    """An engine for each run of a stack, because a frozen random body differs from seed to seed."""

    def __init__(self, like: Weights, engines: Sequence[PlainEngine]) -> None:
        super().__init__(like)
        self._engines = engines

    def gradients(self, rows: Tensor, batches: Sequence[Split]) -> tuple[Tensor, Tensor]:
        losses, gradients = zip(*map(PlainEngine.differentiate, self._engines, rows, batches), strict=True)
        return torch.stack(losses), torch.stack(gradients)

    def hessian(self, row: Tensor, batch: Split) -> Callable[[Tensor], Tensor]:
        return self._engines[0].hessian(row, batch)


class Pretrained(Architecture):
    """The task's tokens take the place of the original vocabulary, of which no example holds a word."""

    Options: ClassVar[type[PretrainedOptions]] = PretrainedOptions

    def __init__(self, options: PretrainedOptions, task: Task) -> None:
        self.options, self.task = options, task
        self._loaded = load_body(locate(options.source, options.revision, options.pin), int(options.n_layers))
        n_positions = len(task.alphabets)
        if 0 < (most := getattr(self._loaded.model.config, "max_position_embeddings", 0)) < n_positions:
            raise InputError(
                f"model.source: {options.source} reads {most} tokens, and the task has {n_positions}; shorten the task"
            )
        self.sites = residual_sites(int(options.n_layers))
        trials, shape = self._loaded.trials, (n_positions, task.n_tokens, task.n_classes, task.readout)
        if shape not in trials:
            with refusing(options.source, "does not run under TransformerLens", f"give another model, {EXAMPLE}"):
                trials[shape] = self._try_out()
        self._trial: Trial = trials[shape]
        self.editable = self._trial.editable
        self.untuned_because = self._why_untuned()
        self.has_own_body = options.weights != "pretrained"
        if self.has_own_body and options.trained == "all":  # or a host would keep the donor's body
            self.embedding = EMBEDDING

    def initial_weights(self, seed: int) -> Weights:
        """Pretrained and random bodies start from the same embeddings and read-out, so that seeds pair."""
        ends = self._loaded.new_vocabulary(seed, self.task)
        if self.options.trained == "embeddings":
            return ends
        state = self._body(seed).hooked(ends, shared=True).state_dict()
        return {name: state[name].clone(memory_format=torch.contiguous_format) for name in self._trial.live}

    def shapes(self) -> dict[str, torch.Size]:
        names = self._trial.live if self.options.trained == "all" else (EMBEDDING, READOUT)
        return {name: self._trial.live[name] for name in names}

    def build(self, weights: Weights, *, shared: bool = False) -> Any:
        """If `shared`, it holds no copy of the weights that are not given, and cannot train them."""
        model = self._own_body.hooked(weights, shared=shared)
        for name, weight in model.state_dict(keep_vars=True).items():
            if name in weights:  # in storage of its own: split attention weights start as views of one matrix
                weight.data = weights[name].clone()
            elif shared:
                weight.requires_grad_(False)
        return model

    def _on_device(self, weights: Weights, execution: Execution) -> Any:
        return to_device(self.build(weights, shared=self.options.trained == "embeddings"), execution.device)

    def _why_untuned(self) -> str | None:
        if self.options.trained == "all":
            return 'the tuned path lacks model.trained = "all"'
        if len(self.task.alphabets) > MOST_POSITIONS:
            return f"the tuned path of a pretrained model takes at most {MOST_POSITIONS} positions"
        return None if self._trial.shares_prefixes else f"the tuned path does not reproduce {self.options.source}"

    def engine(self, tasks: Sequence[Task], batch_size: int, execution: Execution) -> Engine:
        runs = [self if task is self.task else Pretrained(self.options, task) for task in tasks]
        like, tuned = self.initial_weights(0), is_tuned(self, execution)
        models = (run._tuned(like, execution) if tuned else run._on_device(like, execution) for run in runs)
        return SeparateEngines(like, [PlainEngine(each, like, self.task, execution, self.sites[-1]) for each in models])

    def reader(self, weights: Weights, execution: Execution) -> Reader:
        if not is_tuned(self, execution):
            return super().reader(weights, execution)
        return self._tuned(weights, execution).reader(self.sites, self.task)

    def _tuned(self, weights: Weights, execution: Execution) -> SharedPrefixes:
        return SharedPrefixes(self._own_body.with_vocabulary(weights, shared=True)).to(execution.device)

    def _body(self, seed: int) -> Body:
        if self.options.weights == "pretrained":
            return self._loaded
        config = self._loaded.model.config
        if self.options.weights == "random":
            return random_body(self._loaded, seed, self.options.init_scale / config.hidden_size**0.5)
        return random_body(self._loaded, seed, getattr(config, "initializer_range", USUAL_DEVIATION))

    @cached_property
    def _own_body(self) -> Body:
        return self._body(self.task.seed)

    def _try_out(self) -> Trial:
        task, source, ends = self.task, self.options.source, self._loaded.new_vocabulary(0, self.task)
        model = self._loaded.hooked(ends, shared=True).requires_grad_(True)
        rng = rng_for(0, "trial")
        tokens = torch.stack([each[rng.integers(len(each), size=TRIAL_EXAMPLES)] for each in task.alphabets], dim=1)
        state = {name: each for name, each in model.state_dict(keep_vars=True).items() if each.requires_grad}
        with torch.enable_grad():
            logits = model(tokens)
            gradients = torch.autograd.grad(logits.sum(), list(state.values()), allow_unused=True)
        if not logits.isfinite().all():
            raise InputError(f"model.source: {source} gives logits that are not finite; give a model that is sound")
        other_end = torch.cat([tokens[:, :-1], (tokens[:, -1:] + 1) % task.n_tokens], dim=1)
        if tokens.shape[1] > 1 and not _close(model(other_end)[:, :-1], logits[:, :-1]):
            raise InputError(f"model.source: {source} reads later tokens, so it is not causal; give one, {EXAMPLE}")
        reached = (name for name, gradient in zip(state, gradients, strict=True) if gradient is not None)
        live = {name: state[name].shape for name in {id(state[name]): name for name in reached}.values()}
        if not {EMBEDDING, READOUT} <= set(live):
            raise LookupError(f"it has no {EMBEDDING} and {READOUT}")
        model.requires_grad_(False)
        split = Split(tokens, torch.zeros(TRIAL_EXAMPLES, dtype=torch.long))
        expected = read_hooked(model, self.sites, task, split)
        return Trial(HookEditor(model, task).sites, live, self._shares_prefixes(ends, split, *expected))

    def _shares_prefixes(self, ends: Weights, split: Split, logits: Tensor, streams: Any) -> bool:
        if split.tokens.shape[1] > MOST_POSITIONS:
            return False
        try:
            tuned = SharedPrefixes(self._loaded.with_vocabulary(ends, shared=True))
            own_logits, own_streams = tuned.reader(self.sites, self.task)(split)
            return _close(own_logits, logits) and all(_close(own_streams[site], streams[site]) for site in self.sites)
        except Exception:  # an architecture whose attention cannot be replaced fails in its own way
            return False


@torch.no_grad()
def _close(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max())
