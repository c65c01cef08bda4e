"""Grokking: how long after memorising the model generalises, and whether its spectrum is sparse."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..analysis.evidence import ACCURACY, EMBEDDING, TRAIN_ACCURACY, Curve, Evidence, RunEvidence, Series, beside
from ..analysis.fates import FITTED, final, first_above
from ..analysis.findings import Finding
from ..analysis.races.flips import accuracy_flip
from ..analysis.races.precedence import Lead
from ..analysis.statistics import exceeds, over_seeds
from ..analysis.words.numbers import NOTHING, cell, plain, share, with_interval
from ..analysis.words.sites import conditions
from ..page.blocks import BLACK, GREY, Block, Line, LinePanel, Paragraph, Section, Table, colour
from ..page.panels import BANDS, capped, fit_panel, gather, signal_curves
from .retrieval_theory.references import GROKKING, as_published

SHARE, FREQUENCIES = Series("top_share", EMBEDDING), Series("frequencies", EMBEDDING)
MUCH_LATER = 2  # times the step
SPARSE = 0.5
METHOD = (
    "The spectrum is that of A's embedding over the residues. Its concentration is the share of variance in the few "
    "frequencies that are strongest at that same checkpoint, so it uses no hindsight and no label."
)


def section(evidence: Evidence, leads: Sequence[Lead]) -> Section | None:
    shown, left_out = conditions(evidence, "fourier")
    if not shown:
        return None
    blocks: list[Block] = [Paragraph(METHOD + left_out)]
    answers = []
    for label, runs in shown.items():
        controls = beside(runs, evidence.controls)
        caption = (
            "Training and held-out accuracy, the spectrum's concentration, and each seed's last spectrum. "
            f"{'The control cannot generalise. ' * bool(controls)}{BANDS}"
        )
        panels = [fit_panel(evidence, [], label, runs), _concentration(evidence, label, runs, controls)]
        panels += [_spectrum(label, run, controls) for run in runs]
        findings = [_delay(evidence, label, runs), _sparsity(evidence, label, runs)]
        answers.append(" ".join([f"In {label}:"] * (len(shown) > 1) + [each.summary for each in findings]))
        blocks += [*findings, capped(caption, panels)]
        blocks.append(_table(evidence, label, [*runs, *controls]))
    return Section("fourier", "Grokking and the Fourier spectrum", blocks, (), "Does it grok?", answers, foremost=True)


def _steps(evidence: Evidence, run: RunEvidence) -> tuple[float, float, float]:
    """When it has memorised, flips, and has generalised. NaN for never."""
    fitted, done = (first_above(evidence.curve(run, series), FITTED) for series in (TRAIN_ACCURACY, ACCURACY))
    return fitted, accuracy_flip(evidence, run) or np.nan, done


def _delay(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> Finding:
    ratios = [(run.seed, done / max(fitted, 1)) for run in runs for fitted, _, done in [_steps(evidence, run)]]
    found = over_seeds((seed, np.log2(ratio)) for seed, ratio in ratios if not np.isnan(ratio))
    summary = f"Held-out accuracy reached {FITTED} in {found.seeds} of {len(runs)} runs."
    if found.seeds:
        summary += f" That took {with_interval(found, lambda log: plain(2**log, 1), ' times as long as memorising')}."
    if 0 < found.seeds < len(runs):
        summary += " That leaves out the slowest runs, and so decides nothing."
    claim = f"In {label}, the model generalises over {MUCH_LATER} times as late as it memorises."
    verdict = exceeds(found, np.log2(MUCH_LATER)) if found.seeds == len(runs) else "inconclusive"
    return Finding(f"grokking/{label}", claim, verdict, found, summary, details={"unit": "log2 of the ratio"})


def _sparsity(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> Finding:
    trained, untrained = (over_seeds((r.seed, final(evidence, r, SHARE, at)) for r in runs) for at in (-1, 0))
    # With few residues, a few frequencies hold much of any variance, so the gain is a share of what was left.
    ends = ((run.seed, final(evidence, run, SHARE, 0), final(evidence, run, SHARE)) for run in runs)
    gain = over_seeds((seed, (last - first) / (1 - first)) for seed, first, last in ends)
    summary = (
        f"The embedding's few strongest frequencies hold {cell(trained, share)} of the variance, against "
        f"{cell(untrained, share)} untrained: {with_interval(gain, plain, ' of the way to all of it')}."
    )
    claim = f"In {label}, a few frequencies take most of the embedding's variance that they lacked."
    return Finding(f"spectrum/{label}", claim, exceeds(gain, SPARSE), gain, summary, details={"share": trained.mean})


def _concentration(
    evidence: Evidence, label: str, runs: Sequence[RunEvidence], controls: Sequence[RunEvidence]
) -> LinePanel:
    curves = partial(signal_curves, evidence)
    lines = [Line("the model's held-out accuracy", gather(runs, evidence.accuracy), BLACK)]
    for place, (name, words) in enumerate((("embedding", "embedding"), ("last", "last layer"))):
        signal = f"fourier_share@{name}"
        lines.append(Line(f"at the {words}", curves(runs, signal), colour(place)))
        lines.append(Line(f"control: at the {words}", curves(controls, signal), colour(place), ":", band=False))
    y_label = "share of variance, or of examples"
    return LinePanel(f"fourier {label}", "Fourier concentration", "training step", y_label, lines, limits=(0, 1))


def _spectrum(label: str, run: RunEvidence, controls: Sequence[RunEvidence]) -> LinePanel:
    def line(words: str, owners: Sequence[RunEvidence], at: int, ink: str, style: str) -> Line:
        name = f"fourier/spectrum/{EMBEDDING}"
        spectra = [(each.seed, each.arrays[name][at]) for each in owners if name in set(each.arrays)]
        curves = [(seed, Curve(np.arange(1, len(shares) + 1), shares)) for seed, shares in spectra]
        return Line(words, curves, ink, style, band=False)

    lines = [line("trained", [run], -1, colour(0), "-"), line("control: untrained", [run], 0, GREY, "--")]
    lines.append(line("control: random labels", controls[:1], -1, BLACK, ":"))
    title = f"The embedding's spectrum, seed {run.seed}"
    return LinePanel(f"spectrum {label} {run.seed}", title, "frequency", "share of variance", lines)


def _table(evidence: Evidence, label: str, runs: Sequence[RunEvidence]) -> Table:
    rows = []
    for run in runs:
        counts = (*_steps(evidence, run), final(evidence, run, FREQUENCIES))
        *steps, frequencies = (NOTHING if np.isnan(each) else f"{each:,.0f}" for each in counts)
        rows.append([str(run.seed), run.regime, *steps, share(final(evidence, run)), frequencies])
    header = ["seed", "regime", "memorised by", "flips at", "generalised by", "final accuracy", "frequencies for 90%"]
    caption = f"Steps in {label}: memorised and generalised are the first checkpoints with an accuracy of {FITTED}."
    return Table(f"{caption} Reference: {GROKKING}" if all(map(as_published, runs)) else caption, header, rows)
