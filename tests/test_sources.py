"""Archives, folders, companions of a source, and the limits on a read."""

import bz2
import gzip
import lzma
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

import nearbench
from conftest import cli
from nearbench.data.readers import files

ROWS = np.arange(12).reshape(6, 2) * 0.5
CSV = pd.DataFrame(ROWS, columns=["a", "b"]).to_csv(index=False).encode()


def whole(source, **options):
    return nearbench.load_dataset(source, holdout=0, **options)


def shards(**rows_by_path):
    for name, rows in rows_by_path.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, rows)
        else:
            pq.write_table(pa.table({"emb": rows.tolist()}), path)
    return "set"


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module):
    np.save("t.npy", ROWS)
    Path(f"t.npy.{suffix}").write_bytes(module.compress(Path("t.npy").read_bytes()))
    Path(f"t.csv.{suffix}").write_bytes(module.compress(CSV + b"1,x\n"))
    assert whole(f"t.npy.{suffix}").vectors.tolist() == ROWS.tolist()
    with pytest.raises(ValueError, match=f'^t.csv.{suffix}: line 8, column "b"'):
        whole(f"t.csv.{suffix}")


def test_a_zipped_table():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("data/t.csv", "__MACOSX/data/._t.csv", "README.txt"):
            archive.writestr(name, CSV)
    assert whole("t.zip").vectors.tolist() == ROWS.tolist()
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("test.csv", CSV)
    with pytest.raises(ValueError, match="it holds data/t.csv, test.csv"):
        whole("t.zip")


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_safetensors_and_bfloat16(dtype):
    save_file({"embeddings": ROWS.astype(dtype), "labels": np.arange(6)}, "t.safetensors")
    np.save("t.npy", ROWS.astype(dtype))
    for source in ("t.safetensors", "t.npy", ROWS.astype(dtype)):
        assert whole(source).vectors.tolist() == ROWS.tolist()
    assert whole("t.safetensors").labels.tolist() == list(range(6))


def test_an_arrow_stream():
    table = pa.table({"emb": ROWS.tolist()})
    with pa.ipc.new_stream("t.arrow", table.schema) as stream:
        stream.write_table(table, 4)
    assert whole("t.arrow").vectors.tolist() == ROWS.tolist()


def test_arff():
    header = "% a comment\n@relation r\n@attribute a real\n@attribute 'b c' numeric\n@attribute class {x,y}\n@data\n"
    Path("t.arff").write_text(header + "1.5,2,x\n3,4.5,y\n")
    data = whole("t.arff")
    assert data.vectors.tolist() == [[1.5, 2], [3, 4.5]] and data.labels.tolist() == ["x", "y"]
    Path("t.arff").write_text(header + "1.5,2,x\n3,?,y\n")
    with pytest.raises(ValueError, match='data row 2, column "b c": the cell is empty'):
        whole("t.arff")


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("y.txt", "a b\nc\nc\nc\nc\na b\n", ["a b", "c", "c", "c", "c", "a b"]),
        ("y.txt", "1.0e+00\r\n" * 5 + "10\r\n\r\n", [1, 1, 1, 1, 1, 10]),
        ("y.csv", "kind\n" + "7\n" * 6, [7] * 6),
        ("y.csv", "id,label\n" + "".join(f"{row},x\n" for row in range(6)), ["x"] * 6),
    ],
)
def test_labels_in_a_text_file(name, content, labels):
    Path(name).write_bytes(content.encode())
    assert whole(ROWS, label=name).labels.tolist() == labels


def test_a_file_with_one_label_too_many_is_refused():
    Path("y.txt").write_text("a\nb\n" * 3 + "a\n")
    with pytest.raises(ValueError, match="6 rows, but its labels"):
        whole(ROWS, label="y.txt")


@pytest.mark.parametrize(
    ("first", "second", "queries"),
    [
        ("my_train_file.parquet", "my_train_file2.parquet", "test-file.parquet"),
        ("default/train/9.parquet", "default/train/10.parquet", "default/eval/0.parquet"),
        ("train_9.npy", "train_10.npy", "test.npy"),
    ],
)
def test_a_folder_is_split_by_its_names(first, second, queries):
    data = nearbench.load_dataset(shards(**{first: ROWS[:2], second: ROWS[2:5], queries: ROWS[5:]}))
    assert (data.vectors.tolist(), data.queries.tolist()) == (ROWS[:5].tolist(), ROWS[5:].tolist())


@pytest.mark.parametrize(
    ("one", "other", "choices"),
    [
        ("corpus/0.parquet", "queries/0.parquet", "corpus/, queries/"),
        ("de/train.parquet", "en/train.parquet", "de/, en/"),
        ("corpus.parquet", "queries.parquet", "corpus.parquet, queries.parquet"),
        ("rows.parquet", "test.parquet", "rows.parquet, test.parquet"),
        ("image_0.npy", "text_0.npy", "image_0.npy, text_0.npy"),
    ],
)
def test_unlike_parts_of_a_folder_are_not_pooled(one, other, choices):
    with pytest.raises(ValueError, match=f"more than one set of rows: {choices}"):
        whole(shards(**{one: ROWS, other: ROWS}))


def test_a_folder_as_spark_writes_it():
    parts = {"label=a/p-1.parquet": ROWS[:4], "label=b%20c/p-0.parquet": ROWS[4:], "_temporary/0/p-0.parquet": ROWS}
    shards(**{f"train.parquet/{name}": rows for name, rows in parts.items()})
    for source in ("set", "set/train.parquet"):
        data = whole(source)
        assert data.vectors.tolist() == ROWS.tolist() and data.labels.tolist() == ["a"] * 4 + ["b c"] * 2


def test_true_neighbours_with_no_suffix_or_by_id():
    ids = np.array([[4, 5], [0, 1]])
    Path("gt100").write_bytes(struct.pack("<II", 2, 2) + ids.astype("<i4").tobytes() + bytes(16))
    assert nearbench.load_dataset(ROWS, ROWS[:2], neighbors="gt100").neighbors.tolist() == ids.tolist()
    Path("set").mkdir()
    pd.DataFrame({"id": [15, 14, 13, 12, 11, 10], "emb": ROWS.tolist()}).to_parquet("set/shuffle_train.parquet")
    pd.DataFrame({"id": [0, 1], "emb": ROWS[:2].tolist()}).to_parquet("set/test.parquet")
    pd.DataFrame({"id": [1, 0], "neighbors_id": [[15, 14], [11, 10]]}).to_parquet("set/neighbors.parquet")
    assert nearbench.load_dataset("set", neighbors="set/neighbors.parquet").neighbors.tolist() == ids.tolist()


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.zip", "t.parquet", "texts.parquet", "t.arrow", "t.libsvm"])
def test_a_file_that_expands_beyond_the_limit_is_refused_with_its_size(name, monkeypatch):
    monkeypatch.setattr(files, "memory_limit", lambda: 2_000_000)
    zeros = b"0,0\n" * 300_000
    Path("t.csv").write_bytes(zeros[:400_000])
    Path("t.csv.gz").write_bytes(gzip.compress(zeros))
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", zeros)
    pd.DataFrame({"a": np.zeros(300_000)}).to_parquet("t.parquet")
    pd.DataFrame({"a": np.zeros(300_000)}).to_feather("t.arrow")
    pd.DataFrame({"a": 0.5, "text": ["x" * 9000] * 300}).to_parquet("texts.parquet")
    Path("t.libsvm").write_text("1 1:1\n" * 100_000)
    with pytest.raises(ValueError, match=rf"^{name}: .* about [\d.]+ MB; a read may take half of the memory"):
        whole(name)


def test_too_many_answers_are_refused_before_any_work():
    result = cli("run", "uniform:2000000x1", "-k", 2_000_000)
    assert result.returncode == 2 and "10,000 queries at k = 2,000,000 need 320 GB" in result.stderr
    rows = np.zeros((1_000_000, 1), np.float32)
    with pytest.raises(ValueError, match="need 16,000 GB"):
        nearbench.exact_neighbors(rows, rows, len(rows))
