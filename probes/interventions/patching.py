"""Activation patching: which activations carry a variable to the answer?"""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from ...core.options import Choice
from ...core.seeding import rng_for
from ...models.editing import Editor, Trace
from ...tasks.pairs import Pairs, counterfactuals, paired, sharing
from ...tasks.task import Contextual, Split
from ..checkpoint import Checkpoint
from ..geometry import group_means
from ..probe import CostlyOptions, Measurement, Probe, Row
from ..scores import margin, share_positive, significant_mean


class PairOptions(CostlyOptions):
    variables: Choice = Field("auto", description='"auto" (all), or a list of "context", "a" and "b"')
    sites: Choice = Field("auto", description='"auto", or a list of hook names')
    pairs: int = Field(256, ge=2, le=4096, description="a most pairs of examples, from 2 to 4,096")


class PairProbe(Probe[PairOptions]):
    """A probe that intervenes between a trained example and a held-out one."""

    Options: ClassVar[type[PairOptions]] = PairOptions
    needs = (Contextual,)
    edits = True

    def prepare(self) -> None:
        self.variables = self.names_from_option("variables", paired(self.task))

    @cached_property
    def pairs(self) -> dict[str, Pairs]:
        """For each variable: a base from the training split, and a held-out source that differs only in it."""
        task, most = self.task, self.options.pairs
        return {
            name: counterfactuals(task, name, task.train, task.heldout, most, rng_for(task.seed, f"pairs of {name}"))
            for name in self.variables
        }


def patched(editor: Editor, base: Trace, donor: Trace, site: str) -> Iterator[tuple[int | None, int | None, Tensor]]:
    """Each position and head of a site, and the base's logits with that cell taken from the donor.

    None is every position, or a site without heads.
    The two runs often agree at early positions, so that several cells make the same edit, or none.
    """
    old, new = base.activations[site], donor.activations[site]
    differing = [at for at in range(old.shape[1]) if not torch.equal(old[:, at], new[:, at])]
    for head in range(old.shape[2]) if old.ndim == 4 else [None]:
        logits: dict[tuple[int, ...], Tensor] = {(): base.logits}
        for position in [*range(old.shape[1]), None]:
            edited = tuple(at for at in differing if position in (at, None))
            if edited not in logits:
                value = old.clone()
                for cell in ((slice(None), at, slice(None) if head is None else head) for at in edited):
                    value[cell] = new[cell]
                logits[edited] = editor.run(base, site, value).logits
            yield position, head, logits[edited]


def logit_difference(logits: Float[Tensor, "pair cls"], pairs: Pairs) -> Float[Tensor, " pair"]:
    """The source's answer minus the base's."""
    return (logits.gather(1, pairs.source.labels[:, None]) - logits.gather(1, pairs.base.labels[:, None]))[:, 0]


class Patching(PairProbe):
    """`recovery` of the logit difference, as a ratio of means: 0 is the base's, and 1 the source's.

    The control `unrelated-source` patches from an example with the base's value of the variable and random
    others. An edit that only destroys the base's answer recovers about a half, and so does that control.
    """

    name = "patching"

    def prepare(self) -> None:
        super().prepare()
        self._patched = self.names_from_option("sites", self.editable)

    @torch.no_grad()
    def measure(self, checkpoint: Checkpoint) -> Measurement:
        found, editor = Measurement(), checkpoint.editor
        for variable, pairs in self.pairs.items():
            found.rows.append(Row("pairs", len(pairs), variable=variable))
            if len(pairs):
                found.rows.extend(self._rows(editor, variable, pairs, "to-heldout"))
                found.rows.extend(self._rows(editor, variable, pairs.reversed(), "to-trained"))
        context, trace = self.task.context, editor.trace(checkpoint.examples.train)
        for site, pattern in trace.patterns.items():
            found.arrays[f"attention/{site}"] = group_means(pattern, trace.split.latents[context.name], context.size)[0]
        return found

    def _rows(self, editor: Editor, variable: str, pairs: Pairs, direction: str) -> Iterator[Row]:
        unrelated = sharing(variable, self._everything, pairs.base, rng_for(self.task.seed, f"unrelated {direction}"))
        base, source, unrelated_source = map(editor.trace, (pairs.base, pairs.source, unrelated))
        before = logit_difference(base.logits, pairs)
        gaps = logit_difference(source.logits, pairs) - before
        gap = significant_mean(gaps)
        yield Row("logit_gap", float(gaps.mean()), variable=variable, coordinates={"direction": direction})
        for site in self._patched:
            for control, donor in (("none", source), ("unrelated-source", unrelated_source)):
                for position, head, logits in patched(editor, base, donor, site):
                    where = (site, position, variable, control, {"direction": direction, "head": head})
                    yield Row("recovery", float((logit_difference(logits, pairs) - before).mean()) / gap, *where)
                    yield Row("source_accuracy", share_positive(margin(logits, pairs.source.labels)), *where)

    @cached_property
    def _everything(self) -> Split:
        return Split.join([self.task.train, self.task.heldout])
