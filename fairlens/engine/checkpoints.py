"""Getting a model's files from a folder or the hub, and identifying their exact revision."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import HfApi, is_offline_mode

from fairlens.edits import lora_files
from fairlens.edits.lora import Lora, fetch_lora
from fairlens.edits.lora_config import CONFIG, read_config
from fairlens.errors import FairLensError
from fairlens.progress import Reporter
from fairlens.storage.files import sha256
from fairlens.storage.formats import digest
from fairlens.storage.hub import commit_of, download, hub_errors
from fairlens.storage.tokenizer_files import MORE_TEMPLATES, has_tokenizer, read_chat_template

LEGAL = ("LICEN[SC]E*", "NOTICE*", "USE_POLICY*")

_CONFIGURATION = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_BASE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
# Users keep their own JSON files beside a model, and those must not change its identity.
_IDENTIFYING = (*_WEIGHTS, lora_files.PICKLED, "*config.json", "tokenizer*", "vocab*", "merges.txt")
# In a LoRA's revision, this stands between its own commit and that of its base.
_JOINER = "+"


@dataclass(frozen=True)
class Checkpoint:
    """A model whose configuration and tokenizer are in `folder`. Its weights may not be yet.

    With a `base`, the folder holds a LoRA for that, and perhaps a tokenizer or template of its own.
    """

    name: str
    folder: Path
    commit: str | None
    base: "Checkpoint | None" = None

    @property
    def whole(self) -> "Checkpoint":
        """The checkpoint that has the configuration and the weights: this, or a LoRA's base."""
        return self.base.whole if self.base else self

    @property
    def with_tokenizer(self) -> "Checkpoint":
        """The checkpoint whose tokenizer to use: this, or the base of a LoRA that has none."""
        return self.base.with_tokenizer if self.base and not has_tokenizer(self.folder) else self

    def chat_template(self) -> str | None:
        return read_chat_template(self.folder) or (self.base.chat_template() if self.base else None)

    def lora(self) -> Lora | None:
        if self.base is None:
            return None
        return Lora.load(fetch_lora(self.name, self.commit) if self.commit else self.folder)

    @property
    def has_weights(self) -> bool:
        """Whether all the weights are on this machine. A shard's name gives their number."""
        names = [file.name for pattern in _WEIGHTS for file in self.whole.folder.glob(pattern)]
        return len(names) >= max(map(int, re.findall(r"-of-(\d+)", " ".join(names))), default=1)

    def fetch_weights(self, report: Reporter) -> None:
        """Download the weights, as safetensors if the repository has those."""
        whole = self.whole
        for pattern in _WEIGHTS:
            if whole.commit:
                download(whole.name, whole.commit, [pattern], report)
            if any(whole.folder.glob(pattern)):
                return
        raise FairLensError(
            f"{whole.name} holds no weights in safetensors or PyTorch format. Use the original "
            "checkpoint rather than a GGUF or ONNX copy."
        )

    def fetch_extras(self) -> None:
        """Get the model card, licence files and further templates, if the hub can be reached."""
        if self.commit:
            with suppress(FairLensError):
                download(self.name, self.commit, ["README.md", *LEGAL])
                download(self.name, self.commit, [f"{MORE_TEMPLATES}/*.jinja"], ignoring=())

    def revision(self) -> str:
        """The hub's commit, or a digest of a folder's content. A LoRA's covers its base too."""
        base = [self.base.revision()] if self.base else []
        if self.commit:
            return _JOINER.join([self.commit, *base])
        files = sorted({file for pattern in _IDENTIFYING for file in self.folder.glob(pattern)})
        return digest([(file.name, sha256(file)) for file in files if file.is_file()], *base)


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """The model or LoRA in the folder `name` if there is one, or else the one on the hub."""
    own_revision, _, base_revision = (revision or "").partition(_JOINER)
    checkpoint = _find(name, own_revision or None)
    if not _has_lora(checkpoint):
        return _require_config(checkpoint)
    config = read_config(checkpoint.folder)
    remedy = f"Put its base model's hub id or folder in {CONFIG}, as base_model_name_or_path."
    if not (base_name := config.base_model_name_or_path):
        raise FairLensError(f"{name} is a LoRA that does not name its base. {remedy}")
    try:
        is_folder = Path(base_name).expanduser().is_dir()
        base = _find(base_name, None if is_folder else base_revision or config.revision)
    except FairLensError as error:
        raise FairLensError(
            f"{name} is a LoRA for {base_name}. ", str(error), f" Or else: {remedy}"
        ) from error
    if _has_lora(base):
        raise FairLensError(
            f"{name} is a LoRA for another LoRA, {base_name}. Merge that one first."
        )
    return replace(checkpoint, base=_require_config(base))


def _find(name: str, revision: str | None) -> Checkpoint:
    if not name.strip():
        raise FairLensError("No model is named. Give a hub id (owner/name) or a folder.")
    path = Path(name).expanduser()
    if path.is_dir():
        if revision:
            raise FairLensError(f"{name} is a folder, which has no revisions. Leave that out.")
        return Checkpoint(str(path.resolve()), path, None)
    if path.exists() or path.is_absolute() or name.startswith("."):
        raise FairLensError(f"{name} is not a folder. Name the one that holds config.json.")
    commit = commit_of(name, revision)
    return Checkpoint(name, download(name, commit, _CONFIGURATION), commit)


def _require_config(checkpoint: Checkpoint) -> Checkpoint:
    if not (checkpoint.folder / "config.json").is_file():
        raise FairLensError(
            f"{checkpoint.name} has no config.json, so it is not a transformers model. Name a full "
            "checkpoint or a LoRA, rather than a GGUF copy."
        )
    return checkpoint


def _has_lora(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint is a LoRA. One that holds a model's weights as well is refused.

    transformers would apply a LoRA that lies beside weights only if peft happened to be installed.
    """
    if not (checkpoint.folder / CONFIG).is_file():
        return False
    names = [file.name for file in checkpoint.folder.iterdir()]
    if checkpoint.commit and "config.json" in names and not is_offline_mode():
        with hub_errors(checkpoint.name, "model"):
            names = HfApi().list_repo_files(checkpoint.name, revision=checkpoint.commit)
    if any(fnmatch(name, pattern) for name in names for pattern in _BASE_WEIGHTS):
        raise FairLensError(
            f"{checkpoint.name} holds both a model's weights and a LoRA, and nothing says whether "
            "the LoRA has been merged into them. Move the adapter_* files to a folder of their "
            "own. Then name that as the model, or the rest if it has been merged."
        )
    return True
