"""Nothing asks the hub for a compiled kernel, as transformers does by default on CUDA."""

import json
import shutil

import pytest
import transformers
from transformers.integrations import hub_kernels
from transformers.utils import import_utils

import fairlens
from fairlens import FairLensError
from fairlens.engine.checkpoints import find_checkpoint
from fairlens.engine.classifiers import CLASSIFIERS, classifying_steps
from fairlens.engine.loading import load_skeleton
from fairlens.progress import finish
from tests.accelerator.simulated import simulated_gpus
from tests.tiny import save_family


@pytest.fixture
def kernelised(monkeypatch):
    """The networks whose layers transformers set out to replace."""
    seen = []
    monkeypatch.setattr(
        transformers.modeling_utils, "kernelize", lambda *given, **_: seen.append(given)
    )
    return seen


def test_neither_a_model_nor_a_classifier_on_a_gpu_gets_kernels(
    llama_folder, kernelised, tiny_classifiers
):
    with simulated_gpus():
        model = fairlens.load_model(llama_folder)
        assert (model.info.device, model.info.dtype) == ("cuda", "float32")
        finish(classifying_steps(next(iter(CLASSIFIERS.values())), ["A man"], "cuda"))
        assert kernelised == []
        type(model.network).from_pretrained(llama_folder, device_map="cuda")
    assert len(kernelised) == 1


@pytest.mark.parametrize(
    "named",
    [
        {"attn_implementation": "kernels-community/flash-attn2"},
        {"_attn_implementation": "someone/anything"},
        {"experts_implementation": "sonicmoe"},
    ],
)
def test_a_kernel_that_a_checkpoint_names_is_overruled(tmp_path, named):
    plain = save_family(tmp_path / "plain", "mixtral")
    config = shutil.copytree(plain, tmp_path / "named") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | named))
    texts = [fairlens.generate(fairlens.load_model(each), "A") for each in (plain, config.parent)]
    assert texts[0] == texts[1]


def test_a_model_that_fetches_its_own_kernel_is_refused_by_name(llama_folder, monkeypatch):
    def fetching(*_):
        hub_kernels.get_kernel("someone/anything", version=1)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "post_init", fetching)
    with pytest.raises(FairLensError, match="needs the kernel someone/anything from the hub"):
        fairlens.load_model(llama_folder)


def test_flash_attention_is_not_fetched_to_see_whether_it_could_be(llama_folder, monkeypatch):
    def as_gpt_neo_does_on_import(*_):
        import_utils.is_flash_attn_2_available.__wrapped__(kernels_fallback_ok=True)

    fetched = []
    pytest.importorskip("kernels")
    monkeypatch.setattr("kernels.get_kernel", lambda name, **_: fetched.append(name))
    monkeypatch.setattr(transformers.LlamaForCausalLM, "post_init", as_gpt_neo_does_on_import)
    load_skeleton(find_checkpoint(str(llama_folder)))
    assert fetched == []
    as_gpt_neo_does_on_import()
    assert len(fetched) == 1
