"""Writes tiny GGUF models, for what no model that is small enough to test with can show.

Usage: toy.py OUT.gguf < SPEC.json

A spec with "says" gives a model that writes those tokens, whatever it is asked, and then "end".
There a token may come twice, if the one before it does not, and the temperature is 0.
A spec with "architecture" gives one with random weights. Either may have a "template", and tokens that are "controls".
Its vocabulary has a token for each byte, unless "vocabulary" names a GGUF to take one from.
"""

import itertools
import json
import sys
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
Tensors = dict[str, NDArray[np.float32]]

WIDTH = 64
LAYERS = 2
WINDOW = 16


def spell(text: bytes) -> str:
    """GPT-2's vocabularies write each byte as a visible character."""
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in text)


def add_byte_vocabulary(writer: gguf.GGUFWriter, spec: Json) -> list[str]:
    controls = ["<s>", spec.get("end", "</s>"), *spec.get("controls", [])]
    words = [spell(word.encode()) for word in spec.get("says", []) if word not in controls]
    # llama.cpp needs at least one merge.
    tokens = list(dict.fromkeys([*(spell(bytes([byte])) for byte in range(256)), spell(b"\0\1"), *controls, *words]))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([spell(b"\0") + " " + spell(b"\1")])
    writer.add_bos_token_id(tokens.index(controls[0]))
    writer.add_eos_token_id(tokens.index(controls[1]))
    return tokens


def copy_vocabulary(writer: gguf.GGUFWriter, path: str) -> list[str]:
    fields = gguf.GGUFReader(path).fields
    # llama.cpp also knows some vocabularies by the model's name.
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml.") or name == "general.name":
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1])
    tokens: list[str] = fields["tokenizer.ggml.tokens"].contents()
    return tokens


def attention_block() -> Shapes:
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    norms: Shapes = {"attn_norm.weight": (WIDTH,), "ffn_norm.weight": (WIDTH,)}
    return norms | {f"{name}.weight": (WIDTH, WIDTH) for name in matrices}


def sliding_window_block(writer: gguf.GGUFWriter) -> Shapes:
    writer.add_sliding_window(WINDOW)
    return attention_block() | {"post_attention_norm.weight": (WIDTH,), "post_ffw_norm.weight": (WIDTH,)}


def recurrent_block(writer: gguf.GGUFWriter) -> Shapes:
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    return {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }


def random_tensors(shapes: Shapes) -> Tensors:
    generator = np.random.default_rng(1)
    tensors = {}
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, dtype=np.float32) / np.float32(np.sqrt(shape[-1]))
        # A state decays only if this is negative.
        tensors[name] = np.ones_like(values) if "norm" in name else -abs(values) if name.endswith("ssm_a") else values
    return tensors


def scripted_tensors(shapes: Shapes, tokens: list[str], script: list[str]) -> Tensors:
    """Each token of the script lights a dimension in the lower half, which the output turns into the next token.

    Attention copies a faint trace of all earlier tokens to the upper half. That decides what follows a token that
    comes twice.
    """
    tensors = {name: np.full(shape, "norm" in name, dtype=np.float32) for name, shape in shapes.items()}
    ids = [tokens.index(word if word in tokens else spell(word.encode())) for word in script]
    half = WIDTH // 2
    tensors["blk.0.attn_v.weight"][:] = np.eye(WIDTH, k=-half)
    tensors["blk.0.attn_output.weight"][:] = np.eye(WIDTH) / 100
    embedding, output = tensors["token_embd.weight"], tensors["output.weight"]
    embedding[:, 0] = 1
    output[ids[0], 0] = 10
    for place, (token, following) in enumerate(itertools.pairwise(ids)):
        dimension = ids.index(token) + 1
        embedding[token] = np.eye(WIDTH)[dimension]
        output[following, dimension] = 10
        if ids.index(token) < place:
            output[following, dimension] -= 1e-4
            output[following, half + ids.index(ids[place - 1]) + 1] = 1000
    return tensors


def main(path: str, spec: Json) -> None:
    architecture = spec.get("architecture", "llama")
    writer = gguf.GGUFWriter(path, architecture)
    tokens = copy_vocabulary(writer, spec["vocabulary"]) if "vocabulary" in spec else add_byte_vocabulary(writer, spec)
    if "template" in spec:
        writer.add_chat_template(spec["template"])
    writer.add_block_count(LAYERS)
    writer.add_context_length(16384)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(0 if architecture == "mamba" else WIDTH)
    writer.add_head_count(0 if architecture == "mamba" else 2)
    writer.add_layer_norm_rms_eps(1e-5)
    blocks = {"gemma2": sliding_window_block, "mamba": recurrent_block}
    block = blocks[architecture](writer) if architecture in blocks else attention_block()
    shapes: Shapes = {"token_embd.weight": (len(tokens), WIDTH), "output_norm.weight": (WIDTH,)}
    if architecture != "gemma2":
        shapes["output.weight"] = (len(tokens), WIDTH)
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in block.items()}
    script = [*spec["says"], spec.get("end", "</s>")] if "says" in spec else None
    for name, tensor in (scripted_tensors(shapes, tokens, script) if script else random_tensors(shapes)).items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1], json.load(sys.stdin))
