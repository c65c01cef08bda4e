"""A pattern such as `ckpt/seed{seed}/step{step}.pt`, and the checkpoints that it matches."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from string import Formatter
from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.phrases import count, listed
from ...models.pretrained.files import HUB_NAME
from ...models.saved.files import Revision
from .toml_text import parse_value

HUB = "hf://"
SEED, STEP = "seed", "step"
EXAMPLE = "'ckpt/seed{seed}/step{step}.pt'"
WILDCARDS = {"**/": "(?:[^/]+/)*", "**": "[^/]*?", "*": "[^/]*?", "?": "[^/]"}
WILDCARD = re.compile(r"((?<![^/])\*\*/|\*\*|\*|\?)")
SHOWN = 4


class Match(NamedTuple):
    source: Path | Revision
    seed: int
    step: int
    settings: dict[str, Any]
    """The values of the pattern's other fields."""


class Pattern:
    """`key` is the argument that gave it. `notes` say what it passed over."""

    def __init__(self, written: str | os.PathLike[str], key: str) -> None:
        self.text, self._key, self.notes = os.fspath(written), key, list[str]()
        self._on_hub = self.text.startswith(HUB)
        text = self.text.removeprefix(HUB) if self._on_hub else Path(os.path.expanduser(self.text)).as_posix()  # noqa: PTH111
        try:
            self._pieces = [(literal, field, spec) for literal, field, spec, _ in Formatter().parse(text)]
        except ValueError:
            raise self._error("its braces do not pair; write {seed} and {step}, and double a brace of a name") from None
        self._fields = [field for _, field, _ in self._pieces if field is not None]
        self.settings = list(dict.fromkeys(field for field in self._fields if field not in (SEED, STEP)))
        """Its further fields."""
        if STEP not in self._fields:
            raise self._error(f"it has no {{step}}; write a pattern in quotes, such as {self._suggestion(text)}")
        if any(not literal and field is not None for literal, field, _ in self._pieces[1:]):
            raise self._error("two of its fields touch, so neither has a clear end; put what parts them between")
        self._regex = re.compile("".join(self._expressions()))

    def matches(self, seeds: Sequence[int], steps: Collection[int] | None = None) -> list[Match]:
        """Those at `steps`, if they are given. The study's `seeds` fill in a Hub name, or a pattern that has none."""
        found: dict[str, Match] = {}
        skipped = []
        for name, source in self._revisions(seeds, steps) if self._on_hub else self._paths():
            if (values := self._values(name)) is None:
                skipped.append(name)
                continue
            seed, step = values.pop(SEED, seeds[0] if len(seeds) == 1 else 0), values.pop(STEP)
            match = Match(source, seed, step, values)
            if (first := found.setdefault(repr(match[1:]), match)) is not match and (steps is None or step in steps):
                mend = "make the pattern match one" + ", or mark the runs with {seed}" * (SEED not in self._fields)
                raise self._error(f"{first.source} and {source} are both step {step} of one run; {mend}")
        if not found:
            raise self._error(f"nothing matches it{self._nearest(skipped)}")
        if skipped and not self._on_hub:
            self.notes.append(
                f"Passed over {count(len(skipped), 'path')} that {self.text} fits but for a number: {_few(skipped)}."
            )
        if absent := set(steps or ()) - {each.step for each in found.values()}:
            raise self._error(f"it matches nothing at step {min(absent)}; list only steps that were saved")
        return [each for each in found.values() if steps is None or each.step in steps]

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._key}: {self.text}: {problem}")

    def _expressions(self) -> Iterator[str]:
        for literal, field, _ in self._pieces:
            yield from (WILDCARDS.get(part) or re.escape(part) for part in WILDCARD.split(literal))
            if field in (SEED, STEP):
                # A wildcard takes no digit of a number. Zeros in front never count, so a format changes nothing.
                yield "(?<![0-9])" * (not literal[-1:].isdigit()) + "([0-9]+)"
            elif field is not None:
                yield "([^/]+?)"

    def _values(self, name: str) -> dict[str, Any] | None:
        """None unless it matches, with the same value wherever a field comes again."""
        if not (found := self._regex.fullmatch(name)):
            return None
        values = [(field, _value(field, text)) for field, text in zip(self._fields, found.groups(), strict=True)]
        return dict(values) if all(dict(values)[field] == value for field, value in values) else None

    def _glob(self) -> str:
        # A bracket is part of a name, as in lr=[0.1].
        return "".join(
            re.sub(r"\*+$", "", text) + "*" if field is not None else text
            for text, field in ((literal.replace("[", "[[]"), field) for literal, field, _ in self._pieces)
        )

    def _paths(self) -> Iterator[tuple[str, Path]]:
        paths = map(Path, sorted(set(glob.glob(self._glob(), recursive=True))))  # noqa: PTH207
        return ((path.as_posix(), path) for path in paths)

    def _revisions(self, seeds: Sequence[int], steps: Collection[int] | None) -> Iterator[tuple[str, Revision]]:
        name, _, revision = self.text.removeprefix(HUB).partition("@")
        if self.settings or "{step" not in revision or "{step" in name:
            raise self._error(f"on the Hub, write {HUB}OWNER/NAME@step{{step}}, where NAME may hold {{seed}}")
        if SEED in self._fields and not seeds:
            raise self._error("the Hub cannot be searched for {seed}; list `seeds` in the study")
        for model in dict.fromkeys(name.format(seed=seed) for seed in seeds or [0]):
            if not HUB_NAME.fullmatch(model):
                raise self._error(f"{model} is no name on the Hub; write OWNER/NAME, without wildcards")
            # With the steps given there is nothing to ask the Hub.
            is_known = steps and SEED not in revision and not WILDCARD.search(revision)
            known = [revision.format(step=step) for step in sorted(steps or ())] if is_known else self._listed(model)
            yield from ((f"{model}@{each}", Revision(model, each)) for each in known)

    def _listed(self, model: str) -> list[str]:
        import huggingface_hub as hub

        try:
            refs = hub.list_repo_refs(model)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:160]
            raise self._error(f"the revisions of {model} could not be listed ({cause}); give the steps") from error
        return sorted({each.name for each in (*refs.branches, *refs.tags)})

    def _nearest(self, skipped: Sequence[str]) -> str:
        """What is there, at the last place that the pattern reaches."""
        if skipped or self._on_hub:
            return f"; there is {_few(skipped)}, and {{seed}} and {{step}} stand for whole numbers"
        for parent in Path(self._glob()).parents:
            folders = (path for path in sorted(glob.glob(str(parent), recursive=True)) if Path(path).is_dir())  # noqa: PTH207
            if folder := next(folders, None):
                return f"; {Path(folder).absolute()} holds {_few(_names(Path(folder)))}"
        return ""

    def _suggestion(self, text: str) -> str:
        """From a folder's own names, or a file's, taking the last number for the step."""
        names = [f"{text}/{name}" for name in _names(Path(text))] if os.path.isdir(text) else [text]  # noqa: PTH112
        guesses = (re.sub(r"[0-9]+(?=[^0-9/]*$)", "{step}", name) for name in names if os.path.exists(name))  # noqa: PTH110
        return next((f"'{each}'" for each in guesses if "{step}" in each), EXAMPLE)


def _value(field: str, text: str) -> Any:
    """File names spell numbers in more ways than TOML does, as in 007 and .5, and Python writes True."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return parse_value(field, text.lower() if text in ("True", "False") else text)


def _names(folder: Path) -> list[str]:
    return sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))


def _few(names: Sequence[str]) -> str:
    return listed([*names[:SHOWN], *[f"{len(names) - SHOWN:,} more"] * (len(names) > SHOWN)] or ["nothing"])
