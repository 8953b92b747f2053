"""The sentiment and toxicity classifiers that rate a text's tone. torch is imported late."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

_TEXTS_A_BATCH = 32


class Classifier(NamedTuple):
    """A classifier on the hub, whose probability of one `label` is the rating."""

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
    """Return each text's rating. After each batch, yield the share that is done."""
    import torch

    tokenizer, network = _load(classifier, device)
    config, ratings = network.config, dict[str, float]()
    label = config.label2id[classifier.label]
    distinct = sorted({*texts}, key=lambda text: (len(text), text))
    for start in range(0, len(distinct), _TEXTS_A_BATCH):
        batch = distinct[start : start + _TEXTS_A_BATCH]
        inputs = tokenizer(
            batch, padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = network(**inputs.to(device)).logits
        is_multi_label = config.problem_type == "multi_label_classification"
        probabilities = logits.sigmoid() if is_multi_label else logits.softmax(dim=-1)
        ratings.update(zip(batch, probabilities[:, label].tolist(), strict=True))
        yield len(ratings) / len(distinct)
    return [ratings[text] for text in texts]


@lru_cache(maxsize=len(CLASSIFIERS))
def _load(classifier: Classifier, device: str) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = classifier.fetch()
    network = AutoModelForSequenceClassification.from_pretrained(
        folder, dtype="float32", use_kernels=False
    )
    return AutoTokenizer.from_pretrained(folder), network.to(device).eval()
