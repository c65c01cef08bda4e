"""A watcher for those whose loop belongs to a library. The library is imported only when one is asked for."""

from inspect import signature
from os import PathLike
from typing import Any

from ...core.errors import InputError, suggest
from ...tasks.task import Task
from ..loading.results import opened
from .live import require
from .watcher import watch


def _arguments(task: Task, out: str | PathLike[str], options: dict[str, Any]) -> dict[str, Any]:
    known = [name for name, each in signature(watch).parameters.items() if each.kind is each.KEYWORD_ONLY]
    for name in (name for name in options if name not in known):
        raise InputError(f"{name}: no option of studies.watch; {suggest(name, known)}")
    if options.get("history") is not None:  # now, and not once the trainer has set itself up
        options = options | {"history": opened(options["history"], "history", unfinished=False)}
    return {"task": task, "out": out, **options}


def lightning_callback(task: Task, out: str | PathLike[str], **options: Any) -> Any:
    """A callback that watches the module of a Lightning `Trainer`, and gives its numbers to that trainer's loggers.

    Args:
        task: The examples, as in `studies.watch`.
        out: The results folder.
        **options: The other arguments of `studies.watch`. By default, `seed` is that of `seed_everything`.

    Example:
        >>> callback = studies.lightning_callback(task, "results/mine", seed=0, every=25)  # doctest: +SKIP
        >>> lightning.Trainer(callbacks=[callback]).fit(module, loader)  # doctest: +SKIP
    """
    require("lightning")
    from .for_lightning import WatchCallback

    return WatchCallback(_arguments(task, out, options))


def trainer_callback(task: Task, out: str | PathLike[str], **options: Any) -> Any:
    """A callback that watches the model of a Hugging Face `Trainer`.

    Args:
        task: The examples, as in `studies.watch`.
        out: The results folder.
        **options: The other arguments of `studies.watch`. By default, `seed` is that of the `TrainingArguments`.

    Example:
        >>> callback = studies.trainer_callback(task, "results/mine", every=25)  # doctest: +SKIP
        >>> transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback]).train()  # doctest: +SKIP
    """
    from .for_trainer import WatchCallback

    return WatchCallback(_arguments(task, out, options))
