"""Where each head looks: at the previous token, or at what followed its own token before (Olsson et al. 2022)."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ...core.errors import InputError
from ...core.records.measures import Signal
from ...models.editing import Trace
from ...tasks.task import Split, Task
from ..checkpoint import Checkpoint, chunks
from ..probe import Measurement, ProbeOptions, Row
from .parts import ATTENTION, HEADS, ExampleCount, Part, PartProbe, lengths, scored_positions

MOST_DRAWN = 128  # positions of the example whose patterns are stored
SCORES = {"previous_token": "previous-token score", "induction": "induction score"}

Keys = Bool[Tensor, "example query key"]


class AttentionOptions(ProbeOptions):
    examples: ExampleCount = 256


def previous_token_keys(task: Task, split: Split) -> Keys:
    """The first position has none, and nor has padding."""
    places = torch.arange(split.tokens.shape[1])
    return (places[:, None] == places + 1) & (places < lengths(task, split)[:, None])[..., None]


def induction_keys(task: Task, split: Split) -> Keys:
    """For each scored position, those just after an earlier occurrence of its token."""
    earlier = (split.tokens[:, :, None] == split.tokens[:, None]).tril(-1) & scored_positions(task, split)[..., None]
    return earlier.roll(1, 2)  # the last column is empty


KEYS = {"previous_token": previous_token_keys, "induction": induction_keys}


class Attention(PartProbe[AttentionOptions]):
    """A score is the mean attention on some keys, over the queries that have any. Even attention is its control."""

    name = "attention"
    Options = AttentionOptions

    def prepare(self) -> None:
        self.sites_of(HEADS, ATTENTION)

    def signals(self) -> list[Signal]:
        layers = {site.split(".")[1] for site in self.sites_of(HEADS, ATTENTION)}
        scores = [s for s in SCORES if any(KEYS[s](self.task, chunk).any() for chunk in chunks(self.examples))]
        return [
            Signal(f"{score}@{name}", f"{SCORES[score]} in {words}", "scale", f"best_{score}", site)
            for score in scores
            for layer, (_, name, words) in enumerate(self.site_names()[1:])
            if str(layer) in layers and (site := f"blocks.{layer}.attn.hook_pattern")
        ]

    def measure(self, checkpoint: Checkpoint) -> Measurement:
        found = Measurement()
        queries: dict[str, int] = defaultdict(int)
        sums: dict[tuple[str, str], Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))
        for chunk in chunks(self.examples):
            trace = checkpoint.editor.trace(chunk)
            if not trace.patterns:
                raise InputError("model: attention reads the hooks blocks.N.attn.hook_pattern; give it those")
            if checkpoint.stored and not found.arrays:
                found.arrays.update(self._first_example(trace))
            keys = {score: find(self.task, chunk) for score, find in KEYS.items()}
            live = torch.arange(chunk.tokens.shape[1]) < lengths(self.task, chunk)[:, None]
            for measure, asking in {"entropy": live, **{score: each.any(2) for score, each in keys.items()}}.items():
                queries[measure] += int(asking.sum())
            for site, pattern in trace.patterns.items():
                for measure, total in _totals(pattern, keys, live):
                    sums[measure, site] = sums[measure, site] + total
        found.rows.extend(Row(f"{score}_queries", queries[score] / queries["entropy"]) for score in SCORES)
        for (measure, site), total in sums.items():
            if queries[measure]:
                found.rows.extend(_rows(measure, site, *(total / queries[measure]).tolist()))
        return found

    def _first_example(self, trace: Trace) -> dict[str, Tensor]:
        end = int(lengths(self.task, trace.split)[0])
        drawn = torch.arange(max(0, end - MOST_DRAWN), end)
        patterns = {f"patterns/{site}": each[0][:, drawn][..., drawn].half() for site, each in trace.patterns.items()}
        return {"positions": drawn, "tokens": trace.split.tokens[0, drawn], **patterns}


def _totals(
    pattern: Float[Tensor, "example head query key"], keys: dict[str, Keys], live: Bool[Tensor, "example query"]
) -> Iterator[tuple[str, Tensor]]:
    """Each measure summed over its queries: for even attention, and then for each head."""
    visible = torch.ones(pattern.shape[2:])
    visible = visible if pattern[0].triu(1).any() else visible.tril()
    n_visible, weights = visible.sum(1), live.float()
    entropy = -(pattern * pattern.clamp(min=1e-30).log()).sum(3)
    yield "entropy", torch.cat([(weights @ n_visible.log()).sum()[None], torch.einsum("ehq,eq->h", entropy, weights)])
    for score, wanted in keys.items():
        example, query, key = wanted.nonzero().T
        yield score, torch.cat([(1 / n_visible[query]).sum()[None], pattern[example, :, query, key].sum(0)])


def _rows(measure: str, site: str, uniform: float, *heads: float) -> Iterator[Row]:
    metric = measure if measure in SCORES else "attention_entropy"
    yield Row(metric, uniform, site, control="uniform")
    yield from (Part.at(site, head).row(metric, value) for head, value in enumerate(heads))
    if measure in SCORES:
        yield Row(f"best_{measure}", max(heads), site)
