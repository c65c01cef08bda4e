"""The callback for Lightning. The `Trainer` of `pytorch_lightning` takes it too."""

import os
from typing import Any

from lightning.pytorch import Callback

from .watcher import Watcher, watch


class WatchCallback(Callback):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments, self._watcher = arguments, Watcher()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        def to_loggers(numbers: dict[str, float]) -> None:
            step = numbers.pop("step")
            for logger in trainer.loggers:
                logger.log_metrics(numbers, step)

        if trainer.is_global_zero:
            seed = int(os.environ.get("PL_GLOBAL_SEED", 0))  # where seed_everything leaves it
            arguments: dict[str, Any] = {"log": to_loggers, "seed": seed} | self._arguments
            self._watcher = watch(module, **arguments)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._watcher.step(trainer.global_step)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._watcher.close(trainer.global_step)
        self._watcher = Watcher()

    def on_exception(self, *_: Any) -> None:
        self._watcher.abandon()
        self._watcher = Watcher()
