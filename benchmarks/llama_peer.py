"""Greedy decoding in llama.cpp, which has no edits, so it does only the unedited model's work."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import gguf
import llama_cpp
import numpy as np
import torch
from transformers import PreTrainedModel

PRECISIONS = {"F16": torch.float16, "BF16": torch.bfloat16}


def write_gguf(network: PreTrainedModel, path: Path, precision: str) -> None:
    """Write a Llama's weights, without a tokenizer."""
    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for old, parameter in network.named_parameters():
        name, weight = names.get_name(old, try_suffixes=(".weight",)), parameter.clone()
        if "q_proj" in old or "k_proj" in old:
            # llama.cpp rotates neighbouring features, and transformers those half a head apart.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        if weight.dim() == 1:
            writer.add_tensor(name, weight.numpy())
        else:
            raw = weight.to(PRECISIONS[precision]).view(torch.uint8).numpy()
            writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType[precision])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaPeer:
    def __init__(self, network: PreTrainedModel, precision: str, rows: int) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        llama_cpp.llama_backend_init()
        with NamedTemporaryFile() as file:
            write_gguf(network, Path(file.name), precision)
            loading = llama_cpp.llama_model_default_params()
            model = llama_cpp.llama_model_load_from_file(file.name.encode(), loading)
        self._vocabulary, threads = network.config.vocab_size, torch.get_num_threads()
        settings = llama_cpp.llama_context_default_params()
        settings.n_seq_max, settings.n_ctx = rows, 256 * rows
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._batch = llama_cpp.llama_batch_init(settings.n_ctx, 0, 1)

    def continuations(self, prompts: Sequence[Sequence[int]], count: int) -> list[list[int]]:
        """The prompts are the rows of one batch."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), True)
        rows, read = [list(prompt) for prompt in prompts], [0] * len(prompts)
        batch, vocabulary = self._batch, self._vocabulary
        for _ in range(count):
            batch.n_tokens, ends = 0, []
            for number, row in enumerate(rows):
                for place in range(read[number], len(row)):
                    at, batch.n_tokens = batch.n_tokens, batch.n_tokens + 1
                    batch.token[at], batch.pos[at] = row[place], place
                    batch.n_seq_id[at], batch.seq_id[at][0] = 1, number
                    batch.logits[at] = place == len(row) - 1
                ends.append(batch.n_tokens - 1)
                read[number] = len(row)
            assert llama_cpp.llama_decode(self._context, batch) == 0
            for row, end in zip(rows, ends, strict=True):
                logits = llama_cpp.llama_get_logits_ith(self._context, end)
                row.append(int(np.ctypeslib.as_array(logits, (vocabulary,)).argmax()))
        return [row[-count:] for row in rows]
