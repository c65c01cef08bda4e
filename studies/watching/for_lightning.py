"""The callback for Lightning."""

import sys
from typing import TYPE_CHECKING, Any

from .watcher import Watcher, watch

# Lightning has two names, and the Trainer of one refuses a callback of the other.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback


class WatchCallback(Callback):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments, self._watcher = arguments, Watcher()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        def to_loggers(numbers: dict[str, float]) -> None:
            step = numbers.pop("step")
            for logger in trainer.loggers:
                logger.log_metrics(numbers, step)

        if trainer.is_global_zero:
            arguments: dict[str, Any] = {"log": to_loggers} | self._arguments
            self._watcher = watch(module, **arguments)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._watcher.step(trainer.global_step)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._watcher.close(trainer.global_step)
        self._watcher = Watcher()

    def on_exception(self, *_: Any) -> None:
        self._watcher.abandon()
        self._watcher = Watcher()
