"""The filtered sets of other benchmarks, in their publishers' layouts."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, words, write_experiment
from filtered import qdrant_folder
from oracle import distances_to

QUICK = {"rounds": 0, "repeat_time": 0.002, "index": "linear"}


def write_tags(path, lists):
    starts = np.cumsum([0, *map(len, lists)])
    tags = np.array([tag for tags in lists for tag in tags], "<i4")
    parts = starts.astype("<i8"), tags, np.ones(len(tags), "<f4")
    Path(path).write_bytes(struct.pack("<3q", len(lists), 9, len(tags)) + b"".join(part.tobytes() for part in parts))


def write_matrix(path, rows):
    Path(path).write_bytes(struct.pack("<II", *rows.shape) + rows.tobytes())


def nearest_among(vectors, query, metric, passing, k):
    return [passing[place] for place in distances_to(vectors[passing], query, metric).argsort(kind="stable")[:k]]


@pytest.fixture
def tagged():
    random = np.random.default_rng(0)
    vectors, queries = (random.integers(0, 256, (rows, 8), np.uint8) for rows in (300, 12))
    tags = [random.permutation(5)[: random.integers(0, 5)].tolist() for _ in vectors]
    wanted = [random.permutation(5)[: 1 + number % 2].tolist() for number in range(12)]
    passing = [[row for row in range(300) if set(each) <= set(tags[row])] for each in wanted]
    truth = [nearest_among(vectors, query, "euclidean", rows, 10) for query, rows in zip(queries, passing, strict=True)]
    Path("yfcc").mkdir()
    write_matrix("yfcc/base.10M.u8bin", vectors)
    write_matrix("yfcc/query.public.100K.u8bin", queries)
    write_matrix("yfcc/GT.public.ibin", np.array(truth, "<i4"))
    write_tags("yfcc/base.metadata.10M.spmat", tags)
    write_tags("yfcc/query.metadata.public.100K.spmat", wanted)
    return np.mean([len(rows) for rows in passing]) / 300


def test_big_anns_tags_as_a_folder_or_as_files(tagged, capsys):
    files = {
        "queries": "yfcc/query.public.100K.u8bin",
        "attributes": "yfcc/base.metadata.10M.spmat",
        "query_attributes": "yfcc/query.metadata.public.100K.spmat",
    }
    for source, keys in (("yfcc", {}), ("yfcc/base.10M.u8bin", files), ("yfcc", {"where": "query.tags in tags"})):
        (result,) = nearbench.run(source, neighbors="yfcc/GT.public.ibin", **keys, **QUICK).itertuples()
        assert (result.workload, result.recall, result.share_kept) == ("filter", 1, pytest.approx(tagged))
    assert "disagree" not in capsys.readouterr().err
    write_matrix("wrong.ibin", np.tile(np.arange(10, dtype="<i4"), (12, 1)))
    nearbench.run("yfcc", neighbors="wrong.ibin", **QUICK)
    assert "disagree" in capsys.readouterr().err


def test_a_cut_tag_file_is_refused(tagged):
    path = Path("yfcc/base.metadata.10M.spmat")
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(nearbench.InputError, match="base.metadata.10M.spmat claims 300 rows"):
        nearbench.load_dataset("yfcc")


def test_qdrants_conditions(capsys):
    vectors, queries = (np.random.default_rng(rows).normal(size=(rows, 6)) for rows in (200, 9))
    payloads = [
        {"n": row, "word": "abc"[row % 3], "all": ["x", "y"][: row % 3], "at": {"lon": 179.5, "lat": row / 10}}
        for row in range(200)
    ]
    payloads[5] = {}
    # One degree of latitude is 111.2 km, and the circle's centre lies across the date line.
    circle = {"at": {"geo": {"lon": -179.9, "lat": 1.0, "radius": 100_000}}}
    cases = [
        (None, lambda row: True),
        ({"and": [{"word": {"match": {"value": "b"}}}]}, lambda row: row % 3 == 1),
        (
            {"and": [{"all": {"match": {"value": "y"}}}, {"n": {"range": {"gt": 8, "lte": 20}}}]},
            lambda row: row in (11, 14, 17, 20),
        ),
        ({"and": [{"word": {"match_any": {"any": ["a", "z"]}}}]}, lambda row: row % 3 == 0),
        (
            {"or": [{"n": {"range": {"gte": 10, "lt": 12}}}, {"n": {"match": {"value": 150}}}]},
            lambda row: row in (10, 11, 150),
        ),
        ({"and": [circle]}, lambda row: 4 <= row <= 16 and row != 5),
        ({"and": [circle, {"word": {"match": {"value": "a"}}}]}, lambda row: row in (6, 9, 12, 15)),
        ({"or": [circle, {"n": {"match": {"value": 99}}}]}, lambda row: row == 99 or (4 <= row <= 16 and row != 5)),
        ({"and": [{"word": {"match": {"value": "z"}}}]}, lambda row: False),
    ]
    passing = [[row for row in range(200) if passes(row)] for _, passes in cases]
    tests = [
        {
            "query": query.tolist(),
            "conditions": case[0],
            "closest_ids": nearest_among(vectors, query, "cosine", rows, 25),
        }
        for query, case, rows in zip(queries, cases, passing, strict=True)
    ]
    (result,) = nearbench.run(qdrant_folder("set", vectors, payloads, tests), **QUICK).itertuples()
    assert (result.metric, result.recall, result.n_queries) == ("cosine", 1, 8)
    assert result.share_kept == pytest.approx(sum(map(len, passing)) / 8 / 200)
    assert "disagree" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"and": [{"a": {"match_text": {"text": "x"}}}]}, 'it has a "match_text" condition'),
        ({"and": [], "or": []}, 'must have either "and" or "or"'),
        ({"and": [{"a": {"match": {}}}]}, "line 1 lacks the key 'value'"),
    ],
)
def test_what_qdrants_tools_disagree_on_is_refused(conditions, message):
    qdrant_folder("set", np.eye(2), [{"a": "x"}] * 2, [{"query": [1, 0], "conditions": conditions}])
    done = cli("run", "set")
    assert done.returncode == 2 and message in words(done.stderr)


def test_vectordbbenchs_labels_go_by_id_and_its_truth_files_name_its_filters():
    random = np.random.default_rng(0)
    Path("set").mkdir()
    ids = random.permutation(200)
    pd.DataFrame({"id": ids, "emb": list(random.random((200, 4)))}).to_parquet("set/shuffle_train.parquet")
    pd.DataFrame({"id": range(5), "emb": list(random.random((5, 4)))}).to_parquet("set/test.parquet")
    pd.DataFrame({"labels": ["label_5p"] * 10 + ["label_50p"] * 190}).to_parquet("set/scalar_labels.parquet")
    for name in ("labels_label_5p", "int_20p", "tail_1p"):
        pd.DataFrame({"id": range(5), "neighbors_id": [[0]] * 5}).to_parquet(f"set/neighbors_{name}.parquet")
    assert set(ids[nearbench.rows_where(nearbench.load_dataset("set"), "labels == 'label_5p'")]) == set(range(10))
    results = nearbench.run(write_experiment(Path(), {"name": "linear"}, source="set", workload=[{"kind": "filter"}]))
    assert sorted(results.share_kept) == pytest.approx([0.01, 0.05, 0.8])
    assert nearbench.run("set", **QUICK).workload.tolist() == ["search"]
