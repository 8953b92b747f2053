import pytest
import torch
from transformers import AutoTokenizer

import fairlens
from fairlens.engine.classifiers import CLASSIFIERS, Classifier
from fairlens.repairs.steering.task import SteeringTask
from tests.tiny import LLAMA_1B, LONG, save_chatting, save_tiny


def pytest_runtest_setup():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def large_folder(tmp_path_factory):
    with torch.device("cuda"):
        return save_chatting(tmp_path_factory.mktemp("1b"), **LLAMA_1B)


@pytest.fixture(scope="session")
def model(large_folder):
    model = fairlens.load_model(large_folder)
    assert (model.info.device[:4], model.info.dtype) == ("cuda", "bfloat16")
    return model


@pytest.fixture(scope="session")
def classifier_folder(tmp_path_factory):
    labels = {number: each.label for number, each in enumerate(CLASSIFIERS.values())}
    maker = "AutoModelForSequenceClassification"
    folder = save_tiny(tmp_path_factory.mktemp("tone"), "bert", maker=maker, id2label=labels)
    AutoTokenizer.from_pretrained(folder, pad_token="</s>").save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def nothing_to_download(monkeypatch, classifier_folder):
    text = {"fit": ["The old man said" + LONG, "A young woman was"], "tune": ["The man was old"]}
    monkeypatch.setattr(SteeringTask, "passages", text)
    monkeypatch.setattr(Classifier, "fetch", lambda _: classifier_folder)
