"""The files in which a model's folder keeps its tokenizer and chat template."""

import json
from pathlib import Path

from fairlens.errors import FairLensError, first_line

TEMPLATE, MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates"

_CONFIG = "tokenizer_config.json"
_VOCABULARY = ("tokenizer.json", "vocab*", "*.model", "*.tiktoken")
# They are listed by name, since users keep their own files beside a model.
TOKENIZER_FILES = (
    *_VOCABULARY,
    "tokenizer*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template*",
    f"{MORE_TEMPLATES}/*.jinja",
)


def has_tokenizer_files(folder: Path) -> bool:
    """Whether a folder has a tokenizer's configuration or a chat template."""
    return (folder / _CONFIG).is_file() or any(folder.glob("chat_template.*"))


def has_tokenizer(folder: Path) -> bool:
    """Whether a folder has a whole tokenizer: its configuration and its vocabulary."""
    return (folder / _CONFIG).is_file() and any(any(folder.glob(each)) for each in _VOCABULARY)


def read_chat_template(folder: Path) -> str | None:
    """A folder's default chat template. A model that takes pictures may have only a processor's."""
    for name in TEMPLATE, _CONFIG, "chat_template.json", "processor_config.json":
        try:
            if (folder / name).is_file() and (found := _template_in(folder / name)):
                return found
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise FairLensError(
                f"{folder / name} cannot be read for a chat template ({first_line(error)}). "
                "Correct it, or remove it."
            ) from error
    return None


def _template_in(file: Path) -> str | None:
    if file.name == TEMPLATE:
        return file.read_text("utf-8")
    found = json.loads(file.read_bytes()).get("chat_template")
    if isinstance(found, list):
        found = {each["name"]: each["template"] for each in found}
    return found if isinstance(found, str | None) else found.get("default")
