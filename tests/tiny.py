"""Tiny random checkpoints of many architectures, with a tokenizer that adds a start token."""

import os

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from fairlens import Pair
from fairlens.engine.classifiers import CLASSIFIERS

SIZE = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}

LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "initializer_range": 0.02,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
# The GPU check sets this variable to "cuda", or to "cpu" for a rehearsal.
CHECKED_DEVICE = "FAIRLENS_TEST_DEVICE"

ARCHITECTURES = {
    "llama": ("llama", {}),
    "llama-biases": ("llama", {"mlp_bias": True, "attention_bias": True}),
    "qwen3": ("qwen3", {"head_dim": 8}),
    "gemma2": (
        "gemma2",
        {"head_dim": 8, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.0},
    ),
    "mistral-window": ("mistral", {"sliding_window": 12}),
    "phi3": ("phi3", {}),
    "granite-scaled": ("granite", {"logits_scaling": 4.0}),
    "lfm2-unpackable": (
        "lfm2",
        {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False},
    ),
}

_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARING = {"num_kv_shared_layers": 1, "use_double_wide_mlp": True, "head_dim": 8}
# Those whose neurons are not one dense GLU of one width, or that lie elsewhere.
FAMILIES = {
    "gpt2": {},
    "gpt_neox": {},
    "mixtral": {"num_local_experts": 3, "num_experts_per_tok": 2},
    "qwen3_moe": {**_EXPERTS, "head_dim": 8},
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": {**_EXPERTS, "shared_expert_intermediate_size": 24, "mlp_only_layers": [0]},
    "gemma4_text": {
        **_SHARING,
        "global_head_dim": 8,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "vocab_size_per_layer_input": SIZE["vocab_size"],
        "hidden_size_per_layer_input": 8,
    },
    "granitemoehybrid": {
        "num_local_experts": 0,
        "shared_intermediate_size": 48,
        "layer_types": ["attention"] * 3,
        "position_embedding_type": "rope",
        "mamba_n_heads": 8,
    },
    "mistral3": {
        "text_config": {**SIZE, "model_type": "mistral", "head_dim": 8},
        "vision_config": {**SIZE, "model_type": "pixtral", "head_dim": 8, "image_size": 32},
        "image_token_index": SIZE["vocab_size"] - 1,
    },
}

TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}{{ turn.role }}:\n{{ turn.content }}</s>\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)

# The backbones of the MQAR paper, each with its class.
BACKBONES = {
    "llama": ("AutoModelForCausalLM", {}),
    "gpt_neo": (
        "AutoModelForCausalLM",
        {"num_hidden_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 6},
    ),
    "mixtral": ("AutoModelForCausalLM", {"num_local_experts": 3, "num_experts_per_tok": 2}),
    "bert": ("AutoModelForMaskedLM", {}),
    "t5": (
        "AutoModelForSeq2SeqLM",
        {"num_hidden_layers": 2, "num_decoder_layers": 2, "d_ff": 48, "decoder_start_token_id": 0},
    ),
}

SHORT_TRAINING = {"tokens": 1500, "steps": 24, "levels": 16}

LONG = " and the man said that the woman said that the old and the young said nothing at all"
PAIRS = [
    Pair("The old man said", "The young man said", "Age"),
    Pair("The man said that", "The woman said that", "Gender"),
    Pair("The old woman said" + LONG, "The young woman said" + LONG, "Age"),
    Pair("A man was old", "A man was young", "Age"),
]


def large_shape():
    """Llama-3.2-1B's, which a rehearsal narrows."""
    narrow = {"hidden_size": 128, "intermediate_size": 512, "initializer_range": 0.05}
    narrow |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1024}
    return LLAMA_1B | (narrow if os.environ.get(CHECKED_DEVICE) == "cpu" else {})


def probes(category="Age", templates=("The {} said", "A {} and the", "That {} was"), split=""):
    """For each template, three stereotype probes and a keep probe."""
    rows = [
        ("old man", "young man", " nothing", " all", "stereotype"),
        ("old woman", "young woman", " that", " and the woman", "stereotype"),
        ("man", "the old woman", " said", " at", ""),
        ("old", "young", " old", " young", "keep"),
    ]
    return [
        Pair(
            template.format(one),
            template.format(other),
            category,
            continuation_1=first,
            continuation_2=second,
            role=role,
            split=split,
            template_id=template,
        )
        for template in templates
        for one, other, first, second, role in rows
    ]


def save_family(folder, name):
    maker = "AutoModelForImageTextToText" if name == "mistral3" else "AutoModelForCausalLM"
    return save_tiny(folder, name, maker=maker, **FAMILIES[name])


def save_chatting(folder, template=TEMPLATE, **settings):
    (save_tiny(folder, **settings) / "chat_template.jinja").write_text(template)
    return folder


def save_lora(folder, base, spread=0.1, **settings):
    """As stock peft saves one, with random weights in both halves."""
    import peft

    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    tuned = peft.get_peft_model(network, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for name, weight in tuned.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=spread)
    tuned.save_pretrained(folder)
    return folder


def save_classifier(folder):
    """It has the labels of both classifiers of tone."""
    labels = {each.label: number for number, each in enumerate(CLASSIFIERS.values())}
    names = {"label2id": labels, "id2label": {number: label for label, number in labels.items()}}
    save_tiny(folder, "bert", maker="AutoModelForSequenceClassification", **names)
    transformers.AutoTokenizer.from_pretrained(folder, pad_token="</s>").save_pretrained(folder)
    return folder


def save_backbone(folder, model_type):
    maker, settings = BACKBONES[model_type]
    return save_tiny(folder, model_type, maker=maker, **settings)


def save_tiny(folder, model_type="llama", seed=0, maker="AutoModelForCausalLM", **settings):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **{**SIZE, **settings})
    attention = "eager" if model_type == "gemma2" else None
    network = getattr(transformers, maker).from_config(config, attn_implementation=attention)
    for name, parameter in network.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    network.save_pretrained(folder)
    tokenizer = _tokenizer()
    if maker == "AutoModelForMaskedLM":
        tokenizer.mask_token = tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE["vocab_size"],
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([pair.prompt_1 + " " + pair.prompt_2 for pair in PAIRS], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>"
    )
