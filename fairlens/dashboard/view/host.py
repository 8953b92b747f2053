"""What every page of one server shares."""

from pathlib import Path
from typing import Any

from fairlens.edits.identity import ModelInfo
from fairlens.jobs.board import Board, Job, OnModel
from fairlens.jobs.runner import Runner
from fairlens.operations.opening import load_opening, opening_requests
from fairlens.pairs.checking import TokenCheck
from fairlens.repairs.mqar.part import MqarAdapter


class Host:
    """`adapter` is a folder, whose adapter every visitor is offered."""

    def __init__(
        self, runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
    ) -> None:
        self.runner, self.board, self.data_dir = runner, Board(runner), data_dir
        self.adapter = MqarAdapter.load(adapter) if adapter else None
        self.adapter_name = adapter.absolute().name if adapter else ""
        self.opening_check: TokenCheck | None = None
        self._shipped_model: ModelInfo | None = None
        self._opening: list[Job[Any]] = []
        if shipped := load_opening(runner.choice.name):
            scores, opening = shipped
            texts, effect = opening_requests(scores)
            self._shipped_model, self.opening_check = scores.model, opening.check
            self._opening = [
                self.board.post(OnModel(scores.model, texts), opening.texts),
                self.board.post(OnModel(scores.model, effect), opening.effect),
            ]

    @property
    def model(self) -> ModelInfo | None:
        """The model in use or, until the first has loaded, the one whose results ship."""
        state = self.runner.state
        first = state.asked_for == self.runner.choice.name
        return state.in_use or (self._shipped_model if first else None)
