"""The callback for Hugging Face's Trainer."""

from typing import Any

from transformers import TrainerCallback

from .watcher import Watcher, watch


class WatchCallback(TrainerCallback):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments, self._watcher = arguments, Watcher()

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._watcher.abandon()  # a callback is not told when training raises
        if state.is_world_process_zero:
            self._watcher = watch(given["model"], **{"seed": args.seed} | self._arguments)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._watcher.step(state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if control.should_training_stop:  # now, since by the end the best checkpoint may have been loaded
            self._watcher.close(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._watcher.close(state.global_step)
