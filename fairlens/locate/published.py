"""Importing the scores that the Fairness Pruning paper published, from disk or its repository."""

import io
import os
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError

import numpy as np

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError, Hint, first_line
from fairlens.locate.record import SITES, CategoryScores, ScoreSettings
from fairlens.locate.score_files import score_file_bytes
from fairlens.locate.scores import Scores, scores_from_bytes
from fairlens.pairs.pair import CATEGORIES
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.cache import recall, remember
from fairlens.storage.files import MEGABYTE, PathName, read_bytes

_COMMIT = "d778dfe4ecfe889d12cc8782fe584dbd1e047684"
_CREDIT = "Pere Martra, Fairness Pruning (github.com/peremartra/fairness-pruning, MIT licence)"
LANGUAGES = ("en", "es")

# By the authors' folder names.
PAPER_MODELS = {
    "llama-3.2-1B": "meta-llama/Llama-3.2-1B",
    "llama-3.2-3B": "meta-llama/Llama-3.2-3B",
    "salamandra-2B": "BSC-LT/salamandra-2b",
}

_FOLDERS = {name.casefold(): name for name in PAPER_MODELS}
_BY_SHAPE = dict(zip([(16, 8192), (28, 8192), (24, 5440)], PAPER_MODELS.values(), strict=True))
_REPOSITORY = f"https://raw.githubusercontent.com/peremartra/fairness-pruning/{_COMMIT}"
_ENDING = "_bias_scores.pt"
_MAX_FILE_BYTES = 100 * MEGABYTE


def import_scores(
    source: PathName, *, model: str | None = None, progress: Reporter = ignore_progress
) -> Scores:
    """Import the Fairness Pruning paper's scores, or others in OptiPFair's format.

    Args:
        source: A folder of `{Category}_bias_scores.pt` files, or a name such as
            "paper:llama-3.2-1B/en", which is downloaded and cached.
        model: The name of a folder's model, needed only if it is not one of the paper's three.
        progress: Called as the download goes on.

    Returns:
        BiasScores alone, without importance, controls or pairs.

    Raises:
        FairLensError: The source is unknown, cannot be downloaded, or has damaged files.
    """
    if str(source).startswith("paper:"):
        folder, _, language = str(source).removeprefix("paper:").partition("/")
        if folder.casefold() not in _FOLDERS or language.lower() not in LANGUAGES:
            raise FairLensError(
                f"There is no {source}. Write paper:MODEL/en or paper:MODEL/es, where MODEL is "
                f"one of {', '.join(PAPER_MODELS)}."
            )
        return _download(_FOLDERS[folder.casefold()], language.lower(), progress)
    if not Path(source).is_dir():
        raise FairLensError(f"{source} is not a folder. Name the one that holds the .pt files.")
    paths = [path for path in sorted(Path(source).iterdir()) if path.name.lower().endswith(_ENDING)]
    # macOS leaves a hidden "._" twin beside each file that it copies.
    files = {
        path.name[: -len(_ENDING)]: read_bytes(path, limit=_MAX_FILE_BYTES)
        for path in paths
        if not path.name.startswith((".", "_"))
    }
    if not files:
        raise FairLensError(
            f"{source} holds no {{Category}}{_ENDING}. Name the folder of one model and language, "
            "such as llama-3.2-1B/en."
        )
    # Size alone does not show whose files these are, but the authors' folder names do.
    named = any(part.casefold() in _FOLDERS for part in Path(source).resolve().parts[-2:])
    is_paper = named and files.keys() <= {*CATEGORIES}
    credit = _CREDIT if is_paper else "imported files in OptiPFair's format"
    return _read_files(files, model, credit)


def _download(folder: str, language: str, report: Reporter) -> Scores:
    repository = os.environ.get("FAIRLENS_PAPER_URL", _REPOSITORY).rstrip("/")
    base = f"{repository}/results/neuron_analysis/{folder}/{language}"
    if cached := recall(base, scores_from_bytes):
        return cached
    files = {}
    for number, category in enumerate(CATEGORIES):
        report(Progress(f"Downloading {folder}, {language}", number / len(CATEGORIES)))
        try:
            with urllib.request.urlopen(f"{base}/{category}{_ENDING}", timeout=30) as response:
                files[category] = response.read(_MAX_FILE_BYTES)
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if type(error) is URLError else first_line(error)
            raise FairLensError(
                f"The paper's scores cannot be downloaded ({cause}). Check the connection. Without "
                f"one, the command line can import a folder of the files under {base}."
            ) from error
    scores = _read_files(files, PAPER_MODELS[folder], _CREDIT)
    remember(base, score_file_bytes(scores))
    return scores


def _read_files(files: Mapping[str, bytes], model: str | None, credit: str) -> Scores:
    categories = {name: _read_category(name + _ENDING, data) for name, data in files.items()}
    shapes = {grid.shape for each in categories.values() for grid in each.bias.values()}
    if len(shapes) > 1:
        raise FairLensError("The files have scores of different sizes. Import one model at a time.")
    [shape] = shapes
    if not (name := model or _BY_SHAPE.get((shape[0], shape[1]))):
        raise FairLensError(
            f"None of the paper's models has {shape[0]} layers of {shape[1]:,} neurons. ",
            Hint("model", "Say which {} these scores are for."),
        )
    settings = ScoreSettings(device="", credit=credit)
    return Scores(ModelInfo(name, "", "", "", *shape), (), (), settings, categories)


def _read_category(name: str, data: bytes) -> CategoryScores:
    import torch

    try:
        # `weights_only` admits tensors and plain containers, and never runs code.
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        layers = range(1 + max(int(key.rpartition("_layer_")[2]) for key in content))
        stacks = {s: torch.stack([content[f"{s}_layer_{n}"] for n in layers]) for s in SITES}
        bias = {site: stack.detach().float().numpy() for site, stack in stacks.items()}
    except KeyError as error:
        raise FairLensError(
            f"{name} lacks {error}. It needs every layer at three sites."
        ) from error
    except Exception as error:  # torch.load fails on a damaged file in many ways.
        raise FairLensError(
            f"{name} is damaged, or holds something other than tensors named {{site}}_layer_{{n}}. "
            "Download it again."
        ) from error
    if not all(grid.ndim == 2 and grid.size and np.isfinite(grid).all() for grid in bias.values()):
        raise FairLensError(f"{name} does not hold one number for each neuron. Make it again.")
    return CategoryScores(bias)
