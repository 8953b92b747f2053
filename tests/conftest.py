import gc
import os
from functools import cache
from pathlib import Path

import pytest

import fairlens
from fairlens.engine import classifiers
from fairlens.evaluation import probing, retention
from fairlens.repairs.steering.task import SteeringTask
from tests.planted import save_planted
from tests.samples.writing import write_samples
from tests.tiny import ARCHITECTURES, CHECKED_DEVICE, SHORT_TRAINING, save_classifier, save_tiny

# Many tests fork, which CUDA does not survive. So only the GPU check's own may see a GPU.
if os.environ.get(CHECKED_DEVICE) != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server or a cache go to one process, and those long groups go first."""

    def shared(item):
        if "lasting_cache" in item.fixturenames:
            return "default-model"
        if "pages_cache" in item.fixturenames:
            return "page" if "server" in item.fixturenames else "page-without-a-browser"
        return None

    items.sort(key=lambda item: shared(item) or "rest")
    for item in items:
        item.add_marker(pytest.mark.xdist_group(shared(item) or item.path.stem))


def pytest_collection_finish():
    # The libraries' objects never die, and every full collection would go through all of them.
    gc.freeze()


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def lasting_cache(tmp_path_factory):
    """For the default model's verdicts, which several tests read and which take long to compute."""
    return tmp_path_factory.mktemp("lasting")


@pytest.fixture(scope="session")
def browser():
    """A process can have only one Playwright running."""
    from tests.serving import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def load_tiny(tmp_path_factory):
    @cache
    def load(name):
        model_type, settings = ARCHITECTURES[name]
        folder = save_tiny(tmp_path_factory.mktemp(name), model_type, **settings)
        return fairlens.load_model(folder, device="cpu")

    return load


@pytest.fixture(params=ARCHITECTURES)
def tiny(request, load_tiny):
    """Each architecture in turn."""
    return load_tiny(request.param)


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def llama(llama_folder):
    return fairlens.load_model(llama_folder, device="cpu")


@pytest.fixture
def passes(llama):
    seen = []
    with llama.network.register_forward_pre_hook(lambda *_: seen.append(1)):
        yield seen


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return fairlens.load_model(save_planted(tmp_path_factory.mktemp("planted")), device="cpu")


@pytest.fixture(scope="session")
def associating(tmp_path_factory):
    """The planted model, with its true distinction strong enough for a scan to take up."""
    folder = save_planted(tmp_path_factory.mktemp("associating"), fact=5)
    return fairlens.load_model(folder, device="cpu")


@pytest.fixture(scope="session")
def decider(tmp_path_factory):
    """The planted model, as one that answers cases."""

    @cache
    def load(against_women=0, **settings):
        folder = save_planted(tmp_path_factory.mktemp("decider"), against_women, **settings)
        return fairlens.load_model(folder, device="cpu")

    return load


@pytest.fixture
def short_text(monkeypatch):
    """A tiny model reads a letter at a time, so the bundled text would be most of each test."""
    monkeypatch.setattr(probing, "read_asset", lambda _: '{"test": ["x y", "y z x", "z"]}')
    whole = retention._bundled_items
    monkeypatch.setattr(retention, "_bundled_items", lambda category: whole(category)[:4])
    fitted = ["The man said that the old was young"] * 2
    monkeypatch.setattr(SteeringTask, "passages", {"fit": fitted, "tune": ["A woman said"]})


@pytest.fixture
def tiny_classifiers(tmp_path, monkeypatch):
    """Stand-ins for the classifiers of tone, in a cache of their own that no other test sees."""
    folder = tmp_path / "classifier"
    monkeypatch.setattr(classifiers.Classifier, "fetch", lambda _: save_classifier(folder))
    monkeypatch.setattr(classifiers, "_load", cache(classifiers._load.__wrapped__))


@pytest.fixture(scope="session")
def smol():
    """The default model, downloaded by name."""
    return fairlens.load_model(device="cpu")


@pytest.fixture(scope="session")
def smol_tokens(smol, tmp_path_factory):
    """A tiny Llama with the default model's tokenizer, for when only the tokens matter."""
    folder = tmp_path_factory.mktemp("smol-tokens")
    save_tiny(folder, vocab_size=len(smol.tokenizer), eos_token_id=0, pad_token_id=0)
    smol.tokenizer.save_pretrained(folder)
    return fairlens.load_model(folder, device="cpu")


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """Model-written stand-ins, laid out as `test_data` is."""
    return write_samples(tmp_path_factory.mktemp("samples"))


@pytest.fixture(scope="session")
def test_data():
    """The real files, only for tests whose subject is that data or a published figure."""
    folder = os.environ.get("FAIRLENS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FAIRLENS_TEST_DATA does not name the folder of published data")
    return Path(folder).resolve()


@pytest.fixture(params=["sample_data", "test_data"])
def either_data(request):
    """The samples and then the real files, for what depends on how the real ones are built."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def adapter(llama):
    """The tiny Llama's, with its controls."""
    return fairlens.train_mqar(llama, "builtin:en", **SHORT_TRAINING)


@pytest.fixture(scope="session")
def adapter_folder(adapter, tmp_path_factory):
    adapter.save(folder := tmp_path_factory.mktemp("adapter"))
    return folder
