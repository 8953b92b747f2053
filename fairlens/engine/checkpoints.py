"""Getting a model's files, from a folder or the hub, and naming exactly which they are."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, resolve_revision, snapshot_download
from tqdm.auto import tqdm

from fairlens.errors import FairLensError
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import MEGABYTE, sha256
from fairlens.storage.formats import digest
from fairlens.storage.hub import hub_errors

LEGAL = ("LICEN[SC]E*", "NOTICE*", "USE_POLICY*")

_SETTINGS = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
# Repositories often hold the same weights again, for other runtimes.
_COPIES = ["*/*", "consolidated*"]


@dataclass(frozen=True)
class Checkpoint:
    """A model whose configuration and tokenizer are in `folder`. Its weights may not be yet."""

    name: str
    folder: Path
    commit: str | None

    def fetch_weights(self, report: Reporter) -> None:
        for pattern in _WEIGHTS:
            if self.commit:
                _download(self.name, self.commit, [pattern], report)
            if any(self.folder.glob(pattern)):
                return
        raise FairLensError(
            f"{self.name} holds no weights in safetensors or PyTorch format. Use the original "
            "checkpoint rather than a GGUF or ONNX copy."
        )

    def fetch_card(self) -> None:
        """Get the model card and any licence files, if the hub can be reached."""
        if self.commit:
            with suppress(FairLensError):
                _download(self.name, self.commit, ["README.md", *LEGAL])

    def revision(self) -> str:
        """The hub's commit, or a digest of a folder's content."""
        if self.commit:
            return self.commit
        # Users keep their own JSON files beside a model, and those must not change its identity.
        patterns = (*_WEIGHTS, "*config.json", "tokenizer*", "vocab*", "merges.txt")
        files = sorted({file for pattern in patterns for file in self.folder.glob(pattern)})
        return digest([(file.name, sha256(file)) for file in files if file.is_file()])


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """The model in the folder `name` if there is one, else the one on the hub."""
    if not name.strip():
        raise FairLensError("No model is named. Give a hub id (owner/name) or a folder.")
    path = Path(name).expanduser()
    if path.is_dir():
        if revision:
            raise FairLensError(f"{name} is a folder, which has no revisions. Leave that out.")
        checkpoint = Checkpoint(str(path.resolve()), path, None)
    elif path.exists() or path.is_absolute() or name.startswith("."):
        raise FairLensError(f"{name} is not a folder. Name the one that holds config.json.")
    else:
        with hub_errors(name, "model"):
            commit = resolve_revision(
                name, revision=revision, local_files_only=is_offline_mode()
            ).resolved
        checkpoint = Checkpoint(name, _download(name, commit, list(_SETTINGS)), commit)
    if not (checkpoint.folder / "config.json").is_file():
        raise FairLensError(
            f"{name} has no config.json, so it is not a transformers model. Name a full "
            "checkpoint rather than an adapter or a GGUF copy."
        )
    return checkpoint


def _download(
    name: str, commit: str, patterns: list[str], report: Reporter = ignore_progress
) -> Path:
    class Bar(tqdm):  # type: ignore[type-arg]
        """Passes the hub's byte counts on, instead of printing them."""

        def __init__(self, *args: Any, **options: Any) -> None:
            # The hub opens several bars; this one counts the bytes of finished parts of files.
            self._counts_bytes = str(options.get("desc")).startswith("Reconstructing")
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if self._counts_bytes and self.total:
                label = f"Downloading {self.n / MEGABYTE:,.0f} of {self.total / MEGABYTE:,.0f} MB"
                report(Progress(label, min(self.n / self.total, 1)))

    with hub_errors(name, "model"):
        folder = snapshot_download(
            name, revision=commit, allow_patterns=patterns, ignore_patterns=_COPIES, tqdm_class=Bar
        )
    return Path(folder)
