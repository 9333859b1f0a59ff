"""Converts SmolLM2-135M-Instruct from BF16 safetensors to a Q8_0 GGUF.

Usage: convert.py SOURCE_DIR OUT.gguf
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Tensor = NDArray[np.float32]


def read_json(path: Path) -> Json:
    content: Json = json.loads(path.read_bytes())
    return content


def add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_name("SmolLM2-135M-Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, source: Path) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    texts = {token: text for text, token in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts[token] for token in tokens])
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    content = path.read_bytes()
    (index_length,) = struct.unpack_from("<Q", content)
    index = json.loads(content[8 : 8 + index_length])
    index.pop("__metadata__", None)
    for name, entry in sorted(index.items()):
        start, end = (8 + index_length + offset for offset in entry["data_offsets"])
        if entry["dtype"] == "BF16":
            # A BF16 number is the upper half of a float32.
            halves = np.frombuffer(content[start:end], dtype=np.uint16)
            yield name, (halves.astype(np.uint32) << np.uint32(16)).view(np.float32).reshape(entry["shape"])
        elif entry["dtype"] == "F32":
            yield name, np.frombuffer(content[start:end], dtype=np.float32).reshape(entry["shape"])
        elif not name.endswith("position_ids"):
            sys.exit(f"{name} is {entry['dtype']}, not BF16 or F32")


def interleave_rope_pairs(tensor: Tensor, heads: int) -> Tensor:
    """Hugging Face keeps each head's rotary pairs in two halves, and llama.cpp side by side."""
    return tensor.reshape(heads, 2, tensor.shape[0] // heads // 2, -1).swapaxes(1, 2).reshape(tensor.shape)


def add_tensors(writer: gguf.GGUFWriter, config: Json, source: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in read_tensors(source / "model.safetensors"):
        if "q_proj" in name:
            tensor = interleave_rope_pairs(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            tensor = interleave_rope_pairs(tensor, config["num_key_value_heads"])
        gguf_name = names.get_name(name, try_suffixes=(".weight",)) or sys.exit(f"unknown tensor {name}")
        if tensor.ndim == 2:
            writer.add_tensor(gguf_name, gguf.quants.quantize(tensor, q8), raw_dtype=q8)
        else:
            writer.add_tensor(gguf_name, tensor)


def main(source: Path, output: Path) -> None:
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config, source)
    add_tensors(writer, config, source)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
