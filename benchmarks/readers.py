"""Each format beside its library's plain read into an array, at one size and at ten times that.

Name files, such as a.csv, to measure only those.
"""

import gzip
import json
import struct
import subprocess
import sys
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
import safetensors.numpy
from python_calamine import CalamineWorkbook
from scipy.io.arff import loadarff
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import nearbench
from common import header, publish, row, start, timed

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


def write_arrow(path, matrix):
    table = list_table(matrix)
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, 1000)


def write_arff(path, matrix):
    attributes = "".join(f"@attribute c{column} real\n" for column in range(COLUMNS))
    np.savetxt(path, matrix, "%.5f", ",", header=f"@relation r\n{attributes}@data", comments="")


def write_gzipped_csv(path, matrix):
    with gzip.open(path, "wb", compresslevel=1) as file:
        pyarrow.csv.write_csv(plain_table(matrix), file)


def from_columns(table):
    return np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])


def from_sheet(path):
    return np.array(CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()[1:])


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
    "a.safetensors": (
        100_000,
        lambda path, m: safetensors.numpy.save_file({"x": m}, path),
        safetensors.numpy.load_file,
    ),
    "a.arrow": (50_000, write_arrow, lambda path: from_list(pa.ipc.open_stream(pa.memory_map(str(path))).read_all())),
    "a.csv.gz": (10_000, write_gzipped_csv, lambda path: from_columns(pyarrow.csv.read_csv(path))),
    "aligned.txt": (10_000, lambda path, m: np.savetxt(path, m, "%12.7f"), np.loadtxt),
    "a.json": (
        5000,
        lambda path, m: path.write_text("[" + ",".join(f'{{"emb": {text}}}' for text in texts(m)) + "]"),
        lambda path: np.array([record["emb"] for record in json.loads(path.read_text())]),
    ),
    "a.libsvm": (
        2000,
        lambda path, m: dump_svmlight_file(m, np.zeros(len(m)), str(path)),
        lambda path: load_svmlight_file(path)[0].toarray(),
    ),
    "a.arff": (1000, write_arff, lambda path: loadarff(path)[0].view(float)),
    "a.xlsx": (
        1000,
        lambda path, m: pd.DataFrame(m).add_prefix("c").to_excel(path, index=False),
        from_sheet,
    ),
}

# A small file is read first, so that imports do not count.
PEAK = """
import re, sys, pathlib, nearbench
def resident(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
nearbench.load_dataset(sys.argv[1], holdout=0)
before = resident("VmRSS")
pathlib.Path("/proc/self/clear_refs").write_text("5")
data = nearbench.load_dataset(sys.argv[2], holdout=0)
print((resident("VmHWM") - before) / data.vectors.nbytes)
"""

start()
header("File", "Rows x 128", "Lead", "At ten times the rows, s", "Its lead", "Peak memory, in copies of the rows")
for name in sys.argv[1:] or FORMATS:
    rows, write, plain = FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}-{name}") for size in (100, rows, 10 * rows)}
        for size, path in paths.items():
            write(path, np.random.default_rng(0).random((size, COLUMNS), np.float32))
        ratios = []
        for size in (rows, 10 * rows):
            ours = timed(partial(nearbench.load_dataset, paths[size], holdout=0))
            ratios.append(f"{timed(partial(plain, paths[size])) / ours:.2f}x")
        peak = float(subprocess.check_output([sys.executable, "-c", PEAK, paths[100], paths[10 * rows]]))
    row(f"`{name}`", f"{rows:,}", ratios[0], ours, ratios[1], f"{peak:.1f}")
if not sys.argv[1:]:
    publish()
