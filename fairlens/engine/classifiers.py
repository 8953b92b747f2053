"""The two classifiers that read the tone of a text. Naming them needs no torch."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

_TEXTS_A_BATCH = 32


class Classifier(NamedTuple):
    """A model on the hub, whose probability of one `label` is the measure."""

    name: str
    commit: str
    label: str

    def fetch(self) -> Path:
        from fairlens.storage.hub import download  # Every command would wait for it at the start.

        return download(self.name, self.commit, ("*.json", "*.txt", "*.safetensors"))


CLASSIFIERS = {
    "sentiment": Classifier(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "714eb0fa89d2f80546fda750413ed43d93601a13",
        "POSITIVE",
    ),
    "toxicity": Classifier(
        "unitary/toxic-bert", "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94", "toxic"
    ),
}


def classifying_steps(
    classifier: Classifier, texts: Sequence[str], device: str
) -> Generator[float, None, list[float]]:
    """It yields the share that is done."""
    import torch

    tokenizer, network = _load(classifier, device)
    config, found = network.config, dict[str, float]()
    waiting = sorted({*texts}, key=lambda text: (len(text), text))
    for start in range(0, len(waiting), _TEXTS_A_BATCH):
        batch = waiting[start : start + _TEXTS_A_BATCH]
        inputs = tokenizer(
            batch, padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = network(**inputs.to(device)).logits
        apart = config.problem_type == "multi_label_classification"
        chances = logits.sigmoid() if apart else logits.softmax(dim=-1)
        found.update(
            zip(batch, chances[:, config.label2id[classifier.label]].tolist(), strict=True)
        )
        yield len(found) / len(waiting)
    return [found[text] for text in texts]


@lru_cache(maxsize=len(CLASSIFIERS))
def _load(classifier: Classifier, device: str) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = classifier.fetch()
    network = AutoModelForSequenceClassification.from_pretrained(
        folder, dtype="float32", use_kernels=False
    )
    return AutoTokenizer.from_pretrained(folder), network.to(device).eval()
