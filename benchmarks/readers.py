"""Each format beside its library's plain read into an array, at one size and at ten times that."""

import gzip
import json
import struct
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

import nearbench
from common import header, row, start, timed

COLUMNS = 128


def plain_table(matrix):
    return pa.table({f"c{n}": column for n, column in enumerate(matrix.T)})


def list_table(matrix):
    return pa.table({"emb": pa.FixedSizeListArray.from_arrays(matrix.ravel(), COLUMNS)})


def texts(matrix):
    return map(json.dumps, matrix.astype(float).round(5).tolist())


def write_hdf5(path, matrix):
    with h5py.File(path, "w") as file:
        file["train"] = matrix


def from_columns(table):
    return np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])


def from_list(table):
    return table["emb"].combine_chunks().flatten().to_numpy().reshape(-1, COLUMNS)


# name: (rows, writer, the plain read)
FORMATS = {
    "a.npy": (100_000, np.save, np.load),
    "a.npz": (100_000, np.savez, lambda path: np.load(path)["arr_0"]),
    "a.hdf5": (100_000, write_hdf5, lambda path: h5py.File(path)["train"][()]),
    "a.fvecs": (
        100_000,
        lambda path, m: np.column_stack([np.full(len(m), COLUMNS, "i4"), m.view("i4")]).tofile(path),
        lambda path: np.fromfile(path, "f4").reshape(-1, COLUMNS + 1)[:, 1:],
    ),
    "a.fbin": (
        100_000,
        lambda path, m: path.write_bytes(struct.pack("<II", *m.shape) + m.tobytes()),
        lambda path: np.fromfile(path, "f4", offset=8),
    ),
    "a.idx.gz": (
        50_000,
        lambda path, m: path.write_bytes(
            gzip.compress(struct.pack(">III", 0x802, *m.shape) + (m * 9).astype("u1").tobytes(), 1)
        ),
        lambda path: np.frombuffer(gzip.decompress(path.read_bytes()), "u1", offset=12),
    ),
    "list.parquet": (
        50_000,
        lambda path, m: pq.write_table(list_table(m), path),
        lambda path: from_list(pq.read_table(path)),
    ),
    "columns.parquet": (
        50_000,
        lambda path, m: pq.write_table(plain_table(m), path),
        lambda path: from_columns(pq.read_table(path)),
    ),
    "a.csv": (
        20_000,
        lambda path, m: pyarrow.csv.write_csv(plain_table(m), path),
        lambda path: from_columns(pyarrow.csv.read_csv(path)),
    ),
    "cells.csv": (
        10_000,
        lambda path, m: path.write_text("emb\n" + "".join(f'"{text}"\n' for text in texts(m))),
        lambda path: np.array([json.loads(text) for text in pyarrow.csv.read_csv(path)["emb"].to_pylist()]),
    ),
    "a.jsonl": (
        10_000,
        lambda path, m: path.write_text("".join(f'{{"emb": {text}}}\n' for text in texts(m))),
        lambda path: from_list(pyarrow.json.read_json(path)),
    ),
    "glove.txt": (
        10_000,
        lambda path, m: path.write_text("".join(f"word {text[1:-1].replace(',', '')}\n" for text in texts(m))),
        lambda path: np.loadtxt(path, "f4", usecols=range(1, COLUMNS + 1)),
    ),
    "a.xlsx": (
        1000,
        lambda path, m: pd.DataFrame(m).add_prefix("c").to_excel(path, index=False),
        lambda path: np.array(CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()[1:]),
    ),
}

start()
header("File", "Rows x 128", "Ours, s", "Over the plain read", "At ten times the rows, s", "Over the plain read")
for name, (rows, write, plain) in FORMATS.items():
    figures = []
    for size in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), np.random.default_rng(0).random((size, COLUMNS), np.float32))
            ours = timed(partial(nearbench.load_dataset, path, np.zeros((1, COLUMNS))))
            figures += [ours, f"{ours / timed(partial(plain, path)):.2f}x"]
    row(f"`{name}`", f"{rows:,}", *figures)
