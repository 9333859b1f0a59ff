"""Converts a BERT from F32 safetensors to a GGUF: an embedding model, or with a classifier, a reranker.

Usage: convert_bert.py SOURCE_DIR OUT.gguf
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from convert import Json, read_json, read_tensors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# A reranker's last two layers.
SCORING = {"pooler.dense": "cls", "classifier": "cls.output"}


def add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    def spell(word: str) -> str:
        """WordPiece marks the pieces that go on with a word, and llama.cpp those that begin one."""
        return word if word in SPECIAL else word.removeprefix("##") if word.startswith("##") else "\u2581" + word

    ids = read_json(source / "tokenizer.json")["model"]["vocab"]
    words = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([spell(word) for word in words])
    writer.add_token_types([gguf.TokenType.CONTROL if word in SPECIAL else gguf.TokenType.NORMAL for word in words])


def main(source: Path, output: Path) -> None:
    config = read_json(source / "config.json")
    reranks = config["architectures"] == ["BertForSequenceClassification"]
    writer = gguf.GGUFWriter(output, "bert")
    add_architecture(writer, config)
    add_tokenizer(writer, source)
    # Like many that are published, the reranker does not name its pooling.
    if not reranks:
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in read_tensors(source / "model.safetensors"):
        layer, kind = name.removeprefix("bert.").rsplit(".", 1)
        if layer in SCORING and not reranks:
            continue
        gguf_name = SCORING.get(layer) or names.get_name(layer) or sys.exit(f"unknown tensor {name}")
        is_large = tensor.ndim == 2 and layer.startswith(("encoder", "embeddings.word"))
        writer.add_tensor(f"{gguf_name}.{kind}", tensor.astype(np.float16) if is_large else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
