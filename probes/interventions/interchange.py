"""Learned interchange subspaces (distributed alignment search), fitted by TransformerLens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule
from transformer_lens.tools.analysis import interchange

from ...core.errors import InputError
from ...models.editing import Editor, Trace
from ...tasks.pairs import Pairs
from ...tasks.task import Split

BATCH = 64
LEARNING_RATE = 0.05


class _ModelFromSite(HookedRootModule):
    """The model from one site on. An input is a row of `trace`, whose activation there is already known."""

    def __init__(self, editor: Editor, trace: Trace, site: str) -> None:
        super().__init__()
        self.hook_site = HookPoint()
        self._editor, self._trace, self._site = editor, trace, site
        self.setup()
        self.eval()

    def forward(self, rows: Int[Tensor, " pair"]) -> Float[Tensor, "pair cls"]:
        part = replace(
            self._trace,
            split=self._trace.split.take(rows, latents=False),
            activations={site: values[rows] for site, values in self._trace.activations.items()},
        )
        return self._editor.run(part, self._site, self.hook_site(part.activations[self._site])).logits


def learned_bases(
    editor: Editor,
    site: str,
    positions: Sequence[int],
    pairs: Pairs,
    donors: Split,
    n_classes: int,
    ranks: Sequence[int],
    steps: int,
    seed: int,
) -> Iterator[tuple[int, str, Float[Tensor, "d rank"]]]:
    """For each rank and control, one subspace that all the positions share."""
    _check_gradients(editor, site, donors.take(torch.arange(1)))
    trace, n = editor.trace(Split.join([pairs.base, donors])), len(pairs)
    needed = {name: trace.activations[name] for name in (site, site.replace("resid_mid", "attn_out"))}
    rest, where = (
        _ModelFromSite(editor, replace(trace, activations=needed), site),
        torch.tensor([positions]).expand(n, -1),
    )
    answers = pairs.source.labels
    for rank in ranks:
        for control, targets in (("none", answers), ("arbitrary-target", arbitrary(answers, n_classes))):
            with torch.enable_grad():
                fit = interchange.fit_das(
                    *(rest, "hook_site", torch.arange(n), torch.arange(n, 2 * n), targets, rest),
                    rank=rank,
                    base_positions=where,
                    source_positions=where,
                    epochs=max(1, round(steps / -(-n // BATCH))),
                    batch_size=BATCH,
                    lr=LEARNING_RATE,
                    seed=seed,
                )
            yield rank, control, fit.basis


@torch.enable_grad()
def _check_gradients(editor: Editor, site: str, example: Split) -> None:
    trace = editor.trace(example)
    if not editor.run(trace, site, trace.activations[site].clone().requires_grad_()).logits.requires_grad:
        raise InputError(
            f"probe.steering.ranks: no gradient reaches {site}, as in inference mode or past a hook that detaches; "
            "remove the cause, or learn no subspace with ranks=[]"
        )


def arbitrary(answers: Int[Tensor, " pair"], n_classes: int) -> Int[Tensor, " pair"]:
    """Another class for each answer. Labels are randomly numbered, so the next one is as good as any."""
    return (answers + 1) % n_classes
