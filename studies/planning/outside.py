"""From a study and the checkpoints that were trained elsewhere to the list of their runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.options import parse_options
from ...core.phrases import count, listed
from ...core.records.runs import MAIN, Look
from ...models.training.schedule import MAX_CHECKPOINTS
from ..source.checkpoint_pattern import Pattern
from ..source.plugins import bind
from ..source.reading import SECTIONS, StudySource, finder_for, read_study
from .plan import swept_amount
from .spec import EXTERNAL_MODEL, ResolvedStudy, is_external
from .study_file import Settings, StudyFile, check_run_count, resolve

Models = Mapping[int, Any]
"""By step: a model, a state dict, a path, or a function that loads one of those."""
Checkpoints = Mapping[int, Models] | str | PathLike[str]
"""By seed, or as a pattern."""

KEYS = ("task", "model", "probes", "probe", "primary", "train", "looks", "forecast")
TRAIN_KEYS = ("keep", "cooldown", "device")


class Given(NamedTuple):
    """One run's checkpoints. `swept` is as the pattern gave it."""

    regime: str
    seed: int
    swept: dict[str, Any]
    models: Models


@dataclass(frozen=True)
class OutsideStudy:
    study: ResolvedStudy
    runs: list[tuple[Given, Settings]]
    names_model: bool
    amount: str | None
    looks: list[Look]
    notes: list[str]


def outside_study(
    source: StudySource,
    overrides: Mapping[str, Any],
    checkpoints: Checkpoints,
    controls: Mapping[str, Checkpoints],
    steps: Collection[int] | None,
) -> OutsideStudy:
    if not isinstance(controls, Mapping) or not all(isinstance(name, str) and name != MAIN for name in controls):
        raise InputError('controls: give {name: checkpoints}, with names such as "random-labels"')
    if steps is not None:
        steps = {_whole("steps", "step", step) for step in steps}
    find = finder_for(source)
    written = read_study(source, {}, find)
    if is_external(written["model"]):  # the study.toml of an earlier analysis
        written["model"] = written["model"].get("architecture", {})
    written = read_study(written, overrides, find)
    # A study that could also be trained is taken as it is. Any other was written for this, and a stray key is a slip.
    is_whole = bool(written["model"]) or not isinstance(checkpoints, Mapping)
    notes = _idle_notes(written, is_whole, has_controls=bool(controls))
    parsed = parse_options(StudyFile, written | {"train": {}})
    seeds = parsed.seed_list if "seeds" in written and parsed.seeds != "auto" else []

    given: list[Given] = []
    for regime, each in {MAIN: checkpoints, **controls}.items():
        key = "checkpoints" if regime == MAIN else f"controls[{regime!r}]"
        if isinstance(each, str | PathLike):
            given += _from_pattern(pattern := Pattern(each, key), key, regime, written, seeds, steps)
            notes += pattern.notes
        else:
            given += _from_mapping(each, key, regime, steps)
    check_run_count("checkpoints", len(given))
    if absent := [str(seed) for seed in seeds if all(run.seed != seed for run in given if run.regime == MAIN)]:
        notes.append(f"No checkpoints were found for {count(len(absent), 'seed')} of the study: {listed(absent[:20])}.")

    sweep = _sweep(written["sweep"], given, notes)
    train = {"keep": 10, "cooldown": 0.0} | {key: each for key, each in written["train"].items() if key in TRAIN_KEYS}
    device = {key: train[key] for key in train.keys() & {"device"}}
    kept = {key: value for key, value in written.items() if key in KEYS} | {"train": device, "sweep": dict(sweep)}
    bind(kept, find)
    study, points = resolve(parse_options(StudyFile, kept | {"seeds": 1}))
    by_values = dict(zip(product(*sweep.values()), points, strict=True))
    names_model = bool(written["model"]) or any(key.startswith("model.") for key in sweep)
    resolved = ResolvedStudy(task=study["task"], probes=study["probes"], probe=study["probe"], primary=study["primary"])
    resolved["train"] = train | dict.fromkeys(device, points[0].training.device)
    resolved["model"] = EXTERNAL_MODEL | ({"architecture": study["model"]} if names_model else {})
    resolved["sweep"] = study["sweep"]
    if "forecast" in study:
        resolved["forecast"] = study["forecast"]
    runs = [(run, by_values[tuple(run.swept[key] for key in sweep)]) for run in given]
    return OutsideStudy(resolved, runs, names_model, swept_amount(sweep, points), parsed.earlier_looks, notes)


def _idle_notes(written: dict[str, Any], is_whole: bool, *, has_controls: bool) -> list[str]:
    used = (*KEYS, "seeds", "sweep") if is_whole else KEYS
    idle = [key for key, value in written.items() if key not in used and value != {}]
    idle += [f"train.{key}" for key in written["train"] if key not in TRAIN_KEYS]
    if idle and not is_whole:
        raise InputError(f"{idle[0]}: it has no effect on checkpoints that were trained elsewhere; remove it")
    notes = [f"These keys have no effect on checkpoints that are already trained: {', '.join(idle)}."] * bool(idle)
    uncontrolled = "No control is trained here. Give the checkpoints of each, as in --control 'random-labels=PATTERN'."
    return notes + [uncontrolled] * bool(written.get("controls") and not has_controls)


def _whole(key: str, what: str, number: Any) -> int:
    most = 2**32 - 1 if what == "seed" else 10**8
    if not isinstance(number, Integral) or isinstance(number, bool) or not 0 <= int(number) <= most:
        raise InputError(f"{key}: got the {what} {number!r}; use a whole number from 0 to {most:,}")
    return int(number)


def _checked(key: str, run: Given, steps: Collection[int] | None = None) -> Given:
    seed = _whole(key, "seed", run.seed)
    models = {_whole(key, "step", step): model for step, model in run.models.items()}
    models = {step: models[step] for step in sorted(models) if steps is None or step in steps}
    if not 2 <= len(models) <= MAX_CHECKPOINTS:
        raise InputError(f"{key}: seed {seed} has {count(len(models), 'step')}; give from 2 to {MAX_CHECKPOINTS}")
    return run._replace(seed=seed, models=models)


def _from_mapping(by_seed: Any, key: str, regime: str, steps: Collection[int] | None) -> list[Given]:
    if not (isinstance(by_seed, Mapping) and by_seed and all(isinstance(m, Mapping) for m in by_seed.values())):
        raise InputError(
            f"{key}: it has another form; give a pattern, or {{seed: {{step: model}}}} with a seed or more"
        )
    return [_checked(key, Given(regime, seed, {}, models), steps) for seed, models in by_seed.items()]


def _from_pattern(
    pattern: Pattern,
    key: str,
    regime: str,
    written: dict[str, Any],
    seeds: Sequence[int],
    steps: Collection[int] | None,
) -> list[Given]:
    settings = {field: _setting(field, key, written) for field in pattern.settings}
    runs: dict[tuple[Any, ...], dict[int, Any]] = {}
    for match in pattern.matches(seeds, steps):
        runs.setdefault((*map(match.settings.__getitem__, settings), match.seed), {})[match.step] = match.source
    in_order = sorted(runs, key=lambda values: [(isinstance(each, str), each) for each in values])
    return [
        _checked(key, Given(regime, at[-1], dict(zip(settings.values(), at[:-1], strict=True)), runs[at]))
        for at in in_order
    ]


def _setting(field: str, key: str, written: dict[str, Any]) -> str:
    """The key of the study that a field stands for. It may go without its section, if the study has it once."""
    if field.partition(".")[0] in SECTIONS and "." in field:
        return field
    known = dict.fromkeys(
        [*written["sweep"], *(f"{section}.{each}" for section in SECTIONS for each in written[section])]
    )
    fitting = [each for each in known if field == each.partition(".")[2] or each == f"{field}.name"]
    if len(fitting) != 1:
        raise InputError(
            f"{key}: {{{field}}} names {'several keys' if fitting else 'no key'} of the study; use {{seed}}, {{step}}, "
            "a whole key such as {train.lr}, or * for a part of the name that does not matter"
        )
    return fitting[0]


def _sweep(written: dict[str, Any], given: Sequence[Given], notes: list[str]) -> dict[str, list[Any]]:
    """The values that the checkpoints have. Every run is given one for each key."""
    sweep = {}
    for key in dict.fromkeys([*written, *(key for run in given for key in run.swept)]):
        asked = written.get(key) if isinstance(written.get(key), list) else []
        for run in (run for run in given if key not in run.swept):
            if not asked or asked[1:]:
                raise InputError(
                    f"sweep: nothing says which {key} a checkpoint of {run.regime} has; put {{{key}}} in the pattern, "
                    f"or set its one value, as in --set {key}=VALUE"
                )
            run.swept[key] = asked[0]
        sweep[key] = list(dict.fromkeys(run.swept[key] for run in given))
        if absent := [str(each) for each in asked or () if each not in sweep[key]]:
            notes.append(f"No checkpoints were found for {key} = {listed(absent)}.")
    return sweep
