"""Are the runs what they are said to be? Checkpoints that were mixed up give a report that looks like any other.

Every check reads only what a results folder stores, so it holds for whatever wrote the folder.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ....core.phrases import count, listed
from ....core.records.runs import MAIN
from .. import Evidence, Finding, Reason, RunEvidence, Verdict
from ..evidence import TRAIN_ACCURACY, describe
from ..statistics import over_seeds
from .logs import is_logged
from .losses import TRAIN_LOSS

CLEAR_OF_FLOOR = 0.1  # in training accuracy; a trained model that scores less has not seen these examples
SURE_AND_WRONG = 1.1  # times the training loss of a blind guess, or of the untrained model
RELABELLED_GAIN = 0.3  # in accuracy, on the classes that the model gives another's logit
FEWEST_RELABELLED = 20  # examples
SHOWN = 3
USUAL_ANSWERS = "behaviour/usual_answers"

Models = Mapping[int, Hashable]
"""By step, something that is equal where the model is the same."""


def checked(evidence: Evidence) -> Evidence:
    """With a warning for each fault that it shows, and without the runs that are copies of others."""
    if not evidence.runs or is_logged(evidence):  # a log has no models to check
        return evidence
    models = _models(evidence)
    shared, copies = _shared(evidence, models)
    if copies:
        kept = ~evidence.measurements.run.isin([run.id for run in copies])
        runs = [run for run in evidence.runs if run not in copies]
        evidence = replace(evidence, runs=runs, measurements=evidence.measurements[kept])
    outside = [run for run in evidence.runs if run.trained_elsewhere]
    found = [*_classes(evidence), *shared, *_repeats(outside, models), *_untrained(evidence)]
    return replace(evidence, warnings=found) if found else evidence


def _warning(name: str, claim: str, summary: str, runs: Sequence[RunEvidence]) -> Finding:
    details = {"warning": True, "runs": [run.id for run in runs]}
    return Finding(f"check/{name}", claim, Verdict.REFUTED, over_seeds([]), summary, details)


def _name(run: RunEvidence) -> str:
    where = ", ".join(filter(None, [run.regime * (run.regime != MAIN), describe(run.point)]))
    return f"seed {run.seed}" + f" ({where})" * bool(where)


def _few(words: Sequence[str]) -> str:
    return listed([*words[:SHOWN], *[f"{len(words) - SHOWN:,} more"] * (len(words) > SHOWN)])


def _likewise(runs: Sequence[RunEvidence]) -> str:
    """After a sentence on the first of them."""
    return f" The like holds for {_few([_name(run) for run in runs[1:]])}." if runs[1:] else ""


def _models(evidence: Evidence) -> dict[RunEvidence, Models]:
    """The hash of the weights where it is stored, and else one of all that was measured at every checkpoint."""
    rows = evidence.measurements
    # Logits that are all equal, as from a read-out of zeros, say nothing of which model gave them.
    with_logits = rows.run.isin(rows.run[rows.metric == "logit_margin"].unique())
    telling = rows[with_logits & rows.metric.isin(["logit_margin", TRAIN_ACCURACY.metric]) & (rows.value != 0)]
    hashes = pd.Series(pd.util.hash_array(rows.value.to_numpy(float)), rows.index)
    by_probe = hashes.groupby([rows.run, rows.probe, rows.step], observed=True).sum()
    n_steps = by_probe.groupby(["run", "probe"], observed=True).transform("size")
    everywhere = n_steps == n_steps.groupby("run", observed=True).transform("max")
    sums = by_probe[everywhere].groupby(["run", "step"], observed=True).sum().to_dict()
    measured = defaultdict[str, dict[int, Hashable]](dict)
    for run, step in zip(telling.run, telling.step, strict=True):
        measured[run][step] = sums[run, step]
    return {run: dict(sorted((run.weights or measured[run.id]).items())) for run in evidence.runs}


def _trained(models: Models) -> Models:
    """Runs may start from one model, and a warm-up may leave it as it is for a step."""
    return {step: model for step, model in models.items() if model != models.get(0)}


def _shared(evidence: Evidence, models: Mapping[RunEvidence, Models]) -> tuple[list[Finding], set[RunEvidence]]:
    """A main run that shares a model with an earlier one goes, unless it branches from that before the flip.

    A control always stays, since leaving one out could turn a void signal into an early one.
    """
    owners: dict[Hashable, RunEvidence] = {}
    cases: dict[RunEvidence, tuple[RunEvidence, list[int]]] = {}
    controls = set(evidence.controls)
    for run in sorted(evidence.runs, key=lambda run: run.regime != MAIN):
        for step, model in _trained(models[run]).items():
            other = owners.setdefault(model, run)
            # Within a seed, conditions may share a first stage. A control has nothing in common with its main run.
            if other.seed != run.seed or (run in controls and other.regime == MAIN):
                cases.setdefault(run, (other, []))[1].append(step)

    def branches(run: RunEvidence, steps: list[int]) -> bool:
        own, accuracy = list(_trained(models[run])), evidence.accuracy(run)
        before_flip = (accuracy.values[accuracy.steps <= steps[-1]] <= run.bar).all()
        return bool(steps == own[: len(steps)] and steps != own and before_flip)

    def sentence(runs: list[RunEvidence]) -> str:
        other, steps = cases[runs[0]]
        return (
            f"At {len(steps)} of its {count(len(models[runs[0]]), 'checkpoint')}, from step {steps[0]:,} to step "
            f"{steps[-1]:,}, {_name(runs[0])} has a model that {_name(other)} has too.{_likewise(runs)}"
        )

    main = [run for run in cases if run not in controls]
    copies = [run for run in main if not branches(run, cases[run][1])]
    endings = [
        (
            copies,
            f"A copy is no further evidence, so every finding leaves out {count(len(copies), 'run')}. "
            "Did the runs write to the same files, or train from the same random seed?",
        ),
        (
            [run for run in main if run not in copies],
            "They branch from one run, so no interval covers what came before.",
        ),
        ([run for run in cases if run in controls], "A control should be a run of its own, and this one still counts."),
    ]
    texts = [f"{sentence(runs)} {ending}" for runs, ending in endings if runs]
    claim = "Each seed is a run of its own."
    return [_warning("shared-checkpoints", claim, " ".join(texts), list(cases))] * bool(texts), set(copies)


def _repeats(runs: Sequence[RunEvidence], models: Mapping[RunEvidence, Models]) -> Iterator[Finding]:
    """One pair of neighbours may be the same: a warm-up from zero does that, and so does a last save."""
    cases = {}
    for run in runs:
        steps, by_model = list(models[run]), defaultdict[Hashable, list[int]](list)
        for step, model in models[run].items():
            by_model[model].append(step)
        most = max(by_model.values(), key=len, default=[])
        if len(steps) - len(by_model) > 1 or (most and steps.index(most[-1]) - steps.index(most[0]) > 1):
            cases[run] = most, len(by_model)
    for run, (most, n_models) in list(cases.items())[:1]:
        summary = (
            f"The same model stands at {len(most)} of the {len(models[run])} checkpoints of {_name(run)}, from step "
            f"{most[0]:,} to step {most[-1]:,}, and the run has only {count(n_models, 'different model')}."
            f"{_likewise(list(cases))} Unless training stood still there, the curves and flips are wrong. "
            "A state_dict() that is kept without a copy goes on changing with its model."
        )
        yield _warning("repeated-checkpoints", "Each checkpoint is the model of its own step.", summary, list(cases))


def _relabelling(run: RunEvidence) -> tuple[np.ndarray, float, float] | None:
    """Each class's logit in the last model, and the training accuracy without and with that, if it is far better."""
    if USUAL_ANSWERS not in set(run.arrays):
        return None
    usual, given, right, examples = run.arrays[USUAL_ANSWERS][-1].T
    seen = examples > 0
    moved = seen & (usual != np.arange(len(usual)))
    n_moved, gain = examples[moved].sum(), (given - right)[moved].sum()
    if len(set(usual[seen])) < seen.sum() or n_moved < FEWEST_RELABELLED or gain < RELABELLED_GAIN * n_moved:
        return None
    return np.where(seen, usual, -1), right.sum() / examples.sum(), given.sum() / examples.sum()


def _classes(evidence: Evidence) -> Iterator[Finding]:
    outside = [run for run in evidence.main if run.trained_elsewhere]
    relabelled = {run: found for run in outside if (found := _relabelling(run))}
    for run, (logits, accuracy, otherwise) in list(relabelled.items())[:1]:
        names = run.words.get("classes") or [str(each) for each in range(len(logits))]
        moves = [
            f"logit {to} for “{names[at]}” (the task's {at})" for at, to in enumerate(logits) if to not in (at, -1)
        ]
        mend = "Number the model's logits as the task does"
        if "columns" in run.words:
            order = [names[at] for at in np.argsort(logits)]
            whole = json.dumps(order, ensure_ascii=False) if logits.min() >= 0 and len(order) <= 12 else None
            mend = f"Set task.classes = {whole}" if whole else 'Set task.classes to "sorted", or list the model\'s'
        summary = (
            f"The model's logits are in another order than the task's classes, so every score here is wrong. "
            f"In {_name(run)} it gives {_few(moves)}. Its training accuracy is {accuracy:.3f}, and would be "
            f"{otherwise:.3f} in its own order.{_likewise(list(relabelled))} {mend}, and measure again."
        )
        yield _warning("class-order", "The model numbers the classes as the task does.", summary, list(relabelled))

    fits = {run: curve.values.max() for run in outside if (curve := evidence.curve(run, TRAIN_ACCURACY))}
    misfits = [run for run in fits if run not in relabelled and fits[run] < min(run.audit["floor"] + CLEAR_OF_FLOOR, 1)]
    misfits = [run for run in misfits if evidence.final(run, TRAIN_LOSS) > SURE_AND_WRONG * _idle_loss(evidence, run)]
    for run in misfits[:1]:
        summary = (
            f"The training accuracy of {_name(run)} never passes {fits[run]:.2f}, where a shortcut scores "
            f"{run.audit['floor']:.2f}, and its training loss ends at {evidence.final(run, TRAIN_LOSS):.2f}, where a "
            f"model that has learnt nothing has {_idle_loss(evidence, run):.2f}.{_likewise(misfits)} "
            "Was it trained on other tokens, labels or another seed than the task's? If so, every score here is wrong. "
            "A learning rate that is too high can do the same."
        )
        yield _warning("fit", "The model has learnt the task's training examples.", summary, misfits)


def _idle_loss(evidence: Evidence, run: RunEvidence) -> float:
    """A model that has only not learnt stays below it. One that learnt something else is sure of wrong answers."""
    n_classes = run.arrays[USUAL_ANSWERS].shape[1] if USUAL_ANSWERS in set(run.arrays) else 2
    return float(np.fmax(np.log(n_classes), evidence.final(run, TRAIN_LOSS, checkpoint=0)))


def _untrained(evidence: Evidence) -> Iterator[Finding]:
    late = [run for run in evidence.main if run.first_step]
    for run in late[:1]:
        summary = (
            f"The untrained control is missing: {_name(run)} has no step 0, and starts at step {run.first_step:,}."
            f"{_likewise(late)} So nothing shows that a signal is absent before training, and the tests that measure "
            "from the untrained model are undecided."
        )
        found = _warning("untrained", "Each run has an untrained model to compare with.", summary, late)
        yield replace(found, verdict=Verdict.INCONCLUSIVE, obstacle=Reason.NO_UNTRAINED)
