"""all-MiniLM-L6-v2, for the scripts that make the experiments' data. The model comes from huggingface.co."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from rich.progress import track
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def embed(lines):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokens = [np.trim_zeros(np.array(tokenizer.encode(line).ids), "b") for line in lines]
    lengths = np.array([len(row) for row in tokens])
    vectors = np.empty((len(lines), 384), np.float32)
    # Batches of one length need no padding.
    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    for batch in track([part for group in groups for part in np.array_split(group, 1 + len(group) // 64)]):
        ids = np.stack([tokens[row] for row in batch])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors[batch] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
