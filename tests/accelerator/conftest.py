import os
from contextlib import nullcontext

import pytest
import torch

import fairlens
from fairlens.repairs.steering.task import SteeringTask
from tests.accelerator.simulated import simulated_gpus
from tests.tiny import CHECKED_DEVICE, LONG, large_shape, save_chatting


@pytest.fixture
def any_gpu():
    """A real one, or else a simulated one."""
    with nullcontext() if torch.cuda.is_available() else simulated_gpus():
        yield


@pytest.fixture(scope="session")
def device():
    return os.environ.get(CHECKED_DEVICE) or pytest.skip("is run by benchmarks/gpu.py")


@pytest.fixture(scope="session")
def large_folder(device, tmp_path_factory):
    with torch.device(device):
        return save_chatting(tmp_path_factory.mktemp("large"), **large_shape())


@pytest.fixture(scope="session")
def model(large_folder, device):
    return fairlens.load_model(large_folder, device=device, dtype="bfloat16")


@pytest.fixture(autouse=True)
def little_text_and_no_download(monkeypatch, tiny_classifiers):
    text = {"fit": ["The old man said" + LONG, "A young woman was"], "tune": ["The man was old"]}
    monkeypatch.setattr(SteeringTask, "passages", text)
