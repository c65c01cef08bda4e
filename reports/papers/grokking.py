"""Grokking: how long after memorising the model generalises, and whether its spectrum is sparse."""

import numpy as np

from ..analysis import Analysis, Band, Condition, Finding, Reason, RunEvidence, Series, Verdict
from ..analysis.evidence import ACCURACY, EMBEDDING, TRAIN_ACCURACY
from ..analysis.races.flips import FITTED, accuracy_flip, first_above
from ..analysis.verdicts import exceeds
from ..analysis.words.numbers import Cell, TableRow, plain, share, whole, with_interval
from ..page.blocks import BLACK, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ..page.panels import BANDS, STEP, capped, control, fit_panel
from ..page.topics import draws, featured

PUBLISHED_TASK = {"name": "modular", "modulus": 113, "operation": "add", "fraction": 0.3}
PUBLISHED = (
    "Nanda et al. (2023) report memorisation by about step 1,400, generalisation between steps 9,400 and 14,000, "
    "and about five frequencies."
)
SHARE, FREQUENCIES = Series("top_share", EMBEDDING), Series("frequencies", EMBEDDING)
MUCH_LATER = 2  # times the step
SPARSE = 0.5
METHOD = (
    "The spectrum is that of A's embedding over the residues. Its concentration is the share of variance in the few "
    "frequencies that are strongest at that same checkpoint, so it uses no hindsight and no label."
)


class Grokking(Analysis):
    probe = "fourier"

    def __post_init__(self) -> None:
        self.spoilt = self.beside(Condition("", self.evidence, self.evidence.controls))
        self.findings += [self._delay(), self._sparsity()]
        self.tables["runs"] = [self._row(run) for run in (*self.runs, *self.spoilt.runs)]

    def _fits(self, run: RunEvidence, series: Series = ACCURACY) -> float:
        return first_above(self.evidence.curve(run, series), FITTED)

    def _delay(self) -> Finding:
        found = self.per_run(lambda run: np.log2(self._fits(run) / max(self._fits(run, TRAIN_ACCURACY), 1)))
        summary = f"Held-out accuracy reached {FITTED} in {found.seeds} of {len(self.runs)} runs."
        if found.seeds:
            summary += f" That took {with_interval(found, lambda x: plain(2**x, 1), ' times as long as memorising')}."
        obstacle = Reason.SHORT_TRAINING if found.seeds < len(self.runs) else None
        summary += " That leaves out the slowest runs, and so decides nothing." * bool(obstacle and found.seeds)
        claim = f"In {self.label}, the model generalises over {MUCH_LATER} times as late as it memorises."
        verdict = Verdict.INCONCLUSIVE if obstacle else exceeds(found, np.log2(MUCH_LATER))
        details = {"unit": "log2 of the ratio"}
        return Finding(
            f"grokking/{self.label}",
            claim,
            verdict,
            found,
            summary,
            details,
            obstacle=obstacle,
            bounds=[np.log2(MUCH_LATER)],
        )

    def _sparsity(self) -> Finding:
        def gained(run: RunEvidence) -> float:
            """With few residues, a few frequencies hold much of any variance, so this is a share of what was left."""
            first, last = (self.evidence.final(run, SHARE, at) for at in (0, -1))
            return (last - first) / (1 - first)

        trained, untrained, gain = self.final(SHARE), self.final(SHARE, 0), self.per_run(gained)
        summary = (
            f"The embedding's few strongest frequencies hold {Cell(trained, share)} of the variance, against "
            f"{Cell(untrained, share)} untrained: {with_interval(gain, plain, ' of the way to all of it')}."
        )
        claim = f"In {self.label}, a few frequencies take most of the embedding's variance that they lacked."
        return Finding(
            f"spectrum/{self.label}",
            claim,
            exceeds(gain, SPARSE),
            gain,
            summary,
            {"share": trained.mean},
            bounds=[SPARSE],
        )

    def _row(self, run: RunEvidence) -> TableRow:
        return {
            "condition": self.label,
            "seed": run.seed,
            "regime": run.regime,
            "memorised by": Cell(self._fits(run, TRAIN_ACCURACY), whole),
            "flips at": Cell(accuracy_flip(self.evidence, run) or None, whole),
            "generalised by": Cell(self._fits(run), whole),
            "final accuracy": Cell(self.evidence.final(run), share),
            "frequencies for 90%": Cell(self.evidence.final(run, FREQUENCIES), whole),
        }


@draws(Grokking)
def section(*found: Grokking) -> Section:
    (shown, left_out), answers = featured(found), []
    blocks: list[Block] = [Paragraph(METHOD + left_out)]
    for each in shown:
        caption = "Training and held-out accuracy, the spectrum's concentration, and each seed's last spectrum. "
        caption += f"{'The control cannot generalise. ' * bool(each.spoilt.runs)}{BANDS}"
        panels = [fit_panel(each, []), _concentration(each), *(_spectrum(each, run) for run in each.runs)]
        steps = f"Steps in {each.label}: memorised and generalised are the first checkpoints with an accuracy of "
        steps += f"{FITTED}." + f" Reference: {PUBLISHED}" * (PUBLISHED_TASK.items() <= each.first.task.items())
        blocks += [*each.findings, capped(caption, panels), Table(steps, each.tables["runs"])]
        answers.append(" ".join([f"In {each.label}:"] * (len(shown) > 1) + [one.summary for one in each.findings]))
    title = "Grokking and the Fourier spectrum"
    return Section("fourier", title, blocks, question="Does it grok?", answers=answers, foremost=True)


def _concentration(found: Grokking) -> LinePanel:
    lines = [Line("the model's held-out accuracy", found.curves(), BLACK)]
    for place, (name, words) in enumerate((("embedding", "embedding"), ("last", "last layer"))):
        lines.append(Line(f"at the {words}", found.signal(f"fourier_share@{name}"), colour(place)))
        lines.append(control(f"at the {words}", found.spoilt.signal(f"fourier_share@{name}"), colour(place)))
    y_label = "share of variance, or of examples"
    return LinePanel(f"fourier {found.label}", "Fourier concentration", STEP, y_label, lines, limits=(0, 1))


def _spectrum(found: Grokking, run: RunEvidence) -> LinePanel:
    def of(each: RunEvidence, checkpoint: int) -> Band:
        name = f"fourier/spectrum/{EMBEDDING}"
        shares = each.arrays[name][checkpoint] if name in set(each.arrays) else np.zeros(0)
        return Band(np.arange(1, len(shares) + 1), shares)

    lines = [Line("trained", of(run, -1), colour(0), shaded=False), control("untrained", of(run, 0), style="--")]
    lines += [control("random labels", of(each, -1), BLACK) for each in found.spoilt.runs[:1]]
    title = f"The embedding's spectrum, seed {run.seed}"
    return LinePanel(f"spectrum {found.label} {run.seed}", title, "frequency", "share of variance", lines)
