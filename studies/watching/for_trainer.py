"""The callback for Hugging Face's Trainer."""

from contextlib import ExitStack
from typing import Any

from transformers import TrainerCallback

from .watcher import Watcher, watch


class WatchCallback(TrainerCallback):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments, self._watcher = arguments, Watcher()
        self._latest: dict[str, Any] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._watcher.abandon()  # a callback is not told when training raises
        if state.is_world_process_zero:
            self._watcher = watch(given["model"], **{"seed": args.seed} | self._arguments)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._watcher.step(state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Any epoch may turn out to be the last, and the best weights are loaded before a callback hears of that."""
        if args.load_best_model_at_end and state.is_world_process_zero:
            self._latest = _copies(given["model"])

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        latest, self._latest = self._latest, None
        with ExitStack() as undo:
            if latest is not None:
                undo.callback(given["model"].load_state_dict, _copies(given["model"]))
                given["model"].load_state_dict(latest)
            self._watcher.close(state.global_step)
        self._watcher = Watcher()


def _copies(model: Any) -> dict[str, Any]:
    return {name: each.to("cpu", copy=True) for name, each in model.state_dict().items()}
