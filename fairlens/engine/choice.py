"""Which model to load, and how. torch is not imported until it is loaded."""

import logging
from dataclasses import asdict, dataclass, replace

from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.model import Model
from fairlens.errors import Hint, Message
from fairlens.pairs.chat import has_template
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress, Reporter, ignore_progress

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelChoice:
    """The arguments of `load_model`, as the command line and the dashboard gather them.

    `chat` is None if the user has not said whether to use the model's chat template.
    """

    name: str = DEFAULT_MODEL
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    chat: bool | None = None
    system: str | None = None

    def load(self, progress: Reporter = ignore_progress, *, need_glu: bool = True) -> Model:
        progress(Progress("Starting PyTorch"))
        from fairlens.engine.loading import load_model

        model = load_model(**asdict(self), need_glu=need_glu, progress=progress)
        self.note_template(model.tokenizer)
        return model

    def quietly(self) -> "ModelChoice":
        """This choice without the note on an unused template, for work that applies it itself."""
        return replace(self, chat=False) if self.chat is None and self.system is None else self

    def note_template(self, tokenizer: Tokenizer) -> None:
        """Log a note if the model has a chat template, and the user has not said what to do."""
        if self.chat is None and self.system is None and has_template(tokenizer):
            note = Message(
                f"Note: {self.name} has a chat template, and these prompts do not use it.",
                Hint("chat", " Add {} to send them as a chat does,", True),
                Hint("chat", " or {} to keep them plain.", False),
            )
            _logger.warning(note)
