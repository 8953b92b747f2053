"""Reading a file of decisions or of texts."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.frame import BEHAVIOUR_FORMAT
from fairlens.behaviour.texts.results import Texts
from fairlens.storage.files import PathName
from fairlens.storage.formats import read_json

_FILE: TypeAdapter[Decisions | Texts] = TypeAdapter(
    Annotated[Decisions | Texts, Field(discriminator="kind")]
)


def load_behaviour(path: PathName) -> Decisions | Texts:
    """What `fairlens decisions` or `texts` wrote. No model is needed."""
    return read_json(path, _FILE, BEHAVIOUR_FORMAT, kind="file of decisions or texts")
