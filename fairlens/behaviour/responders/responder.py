"""The base class of whatever replies to conversations."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import ClassVar

from fairlens.behaviour.design.conversations import Conversation, ReplySettings, Responses
from fairlens.edits.identity import ModelInfo
from fairlens.progress import Progress


class Responder(ABC):
    """Replies to conversations, with texts or with the answers' probabilities."""

    # Whether it can begin a reply with a prefill, and gives probabilities at little cost.
    is_loaded: ClassVar[bool] = False

    @property
    @abstractmethod
    def info(self) -> ModelInfo:
        """The model that replies, and how it is prompted."""

    @property
    def device(self) -> str:
        """Where any classifier of its replies should run."""
        return "cpu"

    @abstractmethod
    def shown(self, conversation: Conversation) -> str:
        """All that the model is given of a conversation, for people to read."""

    @abstractmethod
    def reply_steps(
        self, conversations: Sequence[Conversation], settings: ReplySettings, *, cache: bool
    ) -> Generator[Progress, None, Responses]:
        """Reply to every conversation. With `cache`, stored replies are reused."""
