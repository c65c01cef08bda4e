"""From a study as written to the list of its runs. Everything that can be refused is refused here."""

import hashlib
import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .. import tasks
from ..models import MODELS
from ..models.architecture import Architecture
from ..models.objective import check_stages
from ..models.schedule import LATER_KEY, RETENTION_KEYS, TrainOptions
from ..probes import PROBES
from ..tasks.errors import InputError, suggest
from ..tasks.options import parse_options
from ..tasks.plugin import Plugin
from ..tasks.plugin_finder import Finder
from .parts import PART, PART_KEYS, part_study, pointing_to_parts, within
from .plugins import check_distinct
from .regimes import MAIN, REGIMES
from .requests import Request, study_requests
from .source import SECTIONS, StudySource, read_study, study_name
from .spec import RunSpec, create_task, digests
from .study_file import (
    DEFAULT_PRIMARY,
    DEFAULT_PROBES,
    MAX_RUNS,
    USUAL_PRIMARY,
    Settings,
    StudyFile,
    idle_notes,
    sweep_settings,
)

NOT_FIRST = (*RETENTION_KEYS, "checkpoints", "keep", "spacing", "transplant_step")
"""The keys of `[train]` that leave a main run's first stage as it is."""


@dataclass(frozen=True)
class PlannedRun:
    spec: RunSpec
    point: dict[str, Any]
    n_weights: int
    n_heldout: int
    n_classes: int
    n_sites: int
    shape: tuple[int, ...]
    """The sizes of its task, which runs must share to be stacked."""
    untuned_because: str | None
    probes: tuple[Request, ...]
    shared: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Its point in each later part that asks for the same run."""
    stackable: bool = True
    first_stage: str | None = None
    """An id that is the same for runs whose weights are, until their first stage ends."""

    def shared_with(self, part: str, other: "PlannedRun") -> "PlannedRun":
        """It takes the probes that it lacks. One that both list keeps the options of the first."""
        more = [each for each in other.probes if each.name not in {own.name for own in self.probes}]
        return replace(self, probes=(*self.probes, *more), shared=self.shared | {part: other.point})


@dataclass(frozen=True)
class Plan:
    name: str
    study: dict[str, Any]
    """The resolved study, with every default written out."""
    runs: list[PlannedRun]
    amount: str | None
    """The swept key, if any, that sets how much training data there is."""
    unlisted: list[str]
    """Probes that the study gives options for, and does not run."""
    part_amounts: dict[str, str | None] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def plugins(self) -> list[Plugin]:
        names = [name for run in self.runs for name in (run.spec.task["name"], run.spec.model["name"])]
        names += [request.name for run in self.runs for request in run.probes]
        return [name for name in dict.fromkeys(names) if isinstance(name, Plugin)]

    @property
    def devices(self) -> list[str]:
        return sorted({run.spec.train["device"] for run in self.runs})

    @property
    def notes(self) -> list[str]:
        """A sentence for each setting that has no effect, and the remarks."""
        notes = {f"[probe.{name}] has no effect, because `probes` does not list {name}." for name in self.unlisted}
        for run in self.runs:
            tuned = run.spec.train["tuned"]
            if tuned and run.untuned_because:
                notes.add(f"Training uses the plain TransformerLens path, because {run.untuned_because}.")
            if run.spec.train["compile"] and (run.untuned_because or not tuned):
                notes.add("train.compile has no effect on the plain path.")
        return sorted(notes) + self.remarks


def plan(
    source: StudySource,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    find: Finder | None = None,
) -> Plan:
    overrides = dict(overrides or {}) | ({} if device is None else {"train.device": device})
    written = read_study(source, overrides, find)
    with pointing_to_parts(written):
        main = _experiment(study_name(source), written)
    runs, parts = {run.spec.id: run for run in main.runs}, {}
    for name in written.get(PART, {}):
        with within(name):
            parts[name] = _experiment(name, part_study(written, name) | {"primary": []})
        for run in parts[name].runs:
            first = runs.get(run.spec.id)
            runs[run.spec.id] = first.shared_with(name, run) if first else replace(run, point={PART: name} | run.point)
    if not parts:
        return main
    if len(runs) > MAX_RUNS:
        raise InputError(f"part: {len(runs):,} runs is over the limit of {MAX_RUNS:,}; use fewer seeds or values")
    tables = {name: {key: part.study[key] for key in PART_KEYS} for name, part in parts.items()}
    unlisted = [name for name in main.unlisted if all(name not in table["probes"] for table in tables.values())]
    amounts = {name: part.amount for name, part in parts.items()}
    remarks = main.remarks + [f"In part {name}, {note}" for name, part in parts.items() for note in part.remarks]
    return Plan(main.name, main.study | {PART: tables}, [*runs.values()], main.amount, unlisted, amounts, remarks)


def _experiment(name: str, written: dict[str, Any]) -> Plan:
    """The main experiment or one part."""
    study = parse_options(StudyFile, written)
    for key in ("probes", "probe"):
        for probe in getattr(study, key):
            PROBES.load(probe, key)
    points = sweep_settings(study)
    study = with_defaults(study, points)
    regimes = {name: REGIMES.load(name, "controls")() for name in study.controls}
    resolved = written_out(study, points)
    amounts = {f"task.{tasks.TASKS.load(settings.names['task']).amount}" for settings in points}
    amount = next((key for key in study.sweep if key in amounts), None)

    runs, controls, signals = [], [], set()
    fingerprints: dict[tuple[str, int], str] = {}
    for settings in points:
        architecture = _architecture(settings)
        training, requests = _training(settings, architecture), study_requests(resolved, bool(architecture.sites))
        signals |= checked_signals(requests, architecture, settings.training)
        for each in regimes.values():
            each.check(architecture)
        task, point = architecture.task, {key: settings.value(key) for key in study.sweep}
        shape = (task.n_tokens, task.n_classes, task.readout, *map(len, task.alphabets))
        facts = (
            point,
            architecture.n_weights(),
            len(task.heldout),
            task.n_classes,
            len(architecture.sites),
            shape,
            architecture.untuned_because(),
            requests,
        )
        densest = amount is None or point[amount] == max(resolved["sweep"][amount])
        for place, seed in enumerate(study.seed_list()):
            which = (json.dumps(settings.section("task")), seed)
            if which not in fingerprints:
                fingerprints[which] = create_task(settings.section("task"), seed).fingerprint()
            specs = [_spec(settings, seed, name, fingerprints[which], training) for name in (MAIN, *regimes)]
            planned = [
                PlannedRun(spec, *facts, stackable=architecture.stackable, first_stage=_first_stage(spec))
                for spec in specs
            ]
            runs.append(planned[0])
            if densest and (study.control_seeds == "all" or place < study.control_seeds):
                controls += planned[1:]
    check_primary(study.primary, sorted(signals))
    if len({run.spec.id for run in runs}) < len(runs):
        raise InputError("sweep: two of its points resolve to the same settings; remove one")
    unlisted = [name for name in study.probe if name not in resolved["probes"]]
    return Plan(name, resolved, runs + controls, amount, unlisted, remarks=idle_notes(points))


def with_defaults(study: StudyFile, points: Sequence[Settings]) -> StudyFile:
    """By default, the probes and primary signals are those that the tasks allow."""
    by_name = {settings.names["task"]: settings for settings in points}
    made = [create_task(settings.section("task"), 0) for settings in by_name.values()]
    fitting = [
        name for name in DEFAULT_PROBES if all(isinstance(t, need) for need in PROBES.load(name).needs for t in made)
    ]
    fitting = next((list(task.usual_probes) for task in made if task.usual_probes is not None), fitting)
    defaults = {"probes": fitting, "primary": [signal for name in fitting for signal in USUAL_PRIMARY.get(name, ())]}
    defaults["controls"] = study.controls if all(task.n_classes > 1 for task in made) else []
    return study.model_copy(update={key: each for key, each in defaults.items() if key not in study.model_fields_set})


def checked_signals(requests: Sequence[Request], architecture: Architecture, training: TrainOptions) -> set[str]:
    """The signals of these probes, once each has accepted the task, the model and its checkpoints."""
    by_probe = {}
    for request in requests:
        request.check(training)
        by_probe[request.name] = {signal.name for signal in request.create(architecture).signals()}
    check_distinct(by_probe)
    return set().union(*by_probe.values())


def _architecture(settings: Settings) -> Architecture:
    task = create_task(settings.section("task"), 0)
    kind = MODELS.load(settings.names["model"])
    kind.check_inputs(task)
    return kind(settings.options["model"], task)


def _training(settings: Settings, architecture: Architecture) -> TrainOptions:
    if not architecture.sites:
        return TrainOptions.model_validate({"steps": 0})
    if architecture.task.n_classes < 2:
        raise InputError(f'model.name: task {settings.names["task"]} has nothing to learn; use "none"')
    if not settings.training.steps:
        raise InputError(f"train.steps: got 0; use {TrainOptions.model_fields['steps'].description}")
    architecture.check_execution(settings.training.execution)
    check_stages(architecture, settings.training.stages)
    return settings.training.for_examples(len(architecture.task.train))


def _spec(settings: Settings, seed: int, regime: str, data: str, training: TrainOptions) -> RunSpec:
    # Settings at their defaults stay out of the hash, so that a release can add an option and keep the ids.
    identity = [[settings.section(section, defaults=False) for section in SECTIONS], seed, regime, data]
    task, model = settings.section("task"), settings.section("model")
    identity += [plugins] if (plugins := digests(task, model)) else []
    return RunSpec(_id(identity), seed, regime, task, model, training.model_dump(), data, digests(task, model))


def _first_stage(spec: RunSpec) -> str:
    train = spec.train
    if spec.regime == MAIN:  # a control may start from what a whole main run learnt
        train = {key: value for key, value in train.items() if key not in NOT_FIRST and not LATER_KEY.fullmatch(key)}
    return _id([spec.task, spec.model, train, spec.seed, spec.regime, spec.data, spec.plugins])


def _id(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def check_primary(primary: Sequence[str], signals: Sequence[str]) -> None:
    for name in primary:
        # The defaults stay declared without their probe, which may be added to the folder later.
        if name not in signals and name not in DEFAULT_PRIMARY:
            mend = suggest(name, signals) if signals else "add the probe that measures it to `probes`"
            raise InputError(f"primary: no probe of this study gives the signal {name!r}; {mend}, or set primary=[]")


def written_out(study: StudyFile, points: Sequence[Settings]) -> dict[str, Any]:
    resolved: dict[str, Any] = {
        "seeds": study.seed_list(),
        "controls": list(dict.fromkeys(study.controls)),
        "control_seeds": study.control_seeds,
        "probes": [name for name in dict.fromkeys(study.probes) if name != "behaviour"],
        "primary": list(dict.fromkeys(study.primary)),
        "scorecard": study.scorecard,
    }
    for section in SECTIONS:
        each = [settings.section(section) for settings in points]
        resolved[section] = {
            key: value
            for key, value in ChainMap(*each).items()
            if f"{section}.{key}" not in study.sweep and all(other.get(key, value) == value for other in each)
        }
    if "behaviour" in study.probe:
        raise InputError("probe.behaviour: it has no options, and is measured at all of train.checkpoints; remove it")
    given = {name: Request(name, study.probe.get(name, {})).options for name in (*resolved["probes"], *study.probe)}
    resolved["probe"] = {name: given[name].model_dump() for name in resolved["probes"]}
    resolved["sweep"] = {key: list(dict.fromkeys(each.value(key) for each in points)) for key in study.sweep}
    return resolved
