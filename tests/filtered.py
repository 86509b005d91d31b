"""A small table for filters, and what every index with a filter of its own must do on it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import nearbench
from conftest import write_experiment

HOSTILE = "x'); DROP TABLE nearbench; -- \" or 1 == 1"


def shop(rows=600, seed=0):
    random = np.random.default_rng(seed)
    words = ["red", "green", "blue", HOSTILE]
    frame = pd.DataFrame(
        {
            "section": random.choice(["games", "net", "two words", HOSTILE], rows),
            "size_kb": pd.array(random.integers(0, 200, rows), "Int64"),
            "price": random.random(rows).round(1),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(0, 60, rows), "D"),
            "free": random.random(rows) < 0.5,
            "tags": [random.choice(words, random.integers(0, 3), replace=False).tolist() for _ in range(rows)],
            "embedding": list(random.normal(size=(rows, 12)).round(3)),
        }
    )
    for column in ("section", "size_kb", "price"):
        frame.loc[random.random(rows) < 0.05, column] = None
    return frame


def qdrant_folder(folder, vectors, payloads, tests):
    folder = Path(folder)
    folder.mkdir()
    np.save(folder / "vectors.npy", vectors)
    for name, records in (("payloads", payloads), ("tests", tests)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder


def assert_filters_natively(index, least_recall=0.95):
    """A forbidden row would fail the point, and a missed one lowers its recall."""
    shop().to_parquet("shop.parquet")
    wheres = [
        f"section == {HOSTILE!r}",
        "section != 'net' and 20 <= size_kb < 150",
        "section in ['games', 'two words'] and price > 0.2",
        f"{HOSTILE!r} in tags and free == true",
        "section == query.section",
    ]
    workloads = [{"kind": "filter", "where": wheres}, {"kind": "filter", "keep": 0.3, "relation": "far"}]
    matrix = write_experiment(
        Path(), index, source="shop.parquet", dataset={"holdout": 20}, metric="cosine", workload=workloads
    )
    results = nearbench.run(matrix)
    random = np.random.default_rng(0)
    payloads = [{"colour": "red"} if row % 3 else {"size": row, "tags": ["a"]} for row in range(300)]
    either = {"or": [{"size": {"range": {"gt": 50, "lt": 200}}}, {"colour": {"match": {"value": "red"}}}]}
    tests = [{"query": query.tolist(), "conditions": either} for query in random.normal(size=(20, 12))]
    qdrant_folder("either", random.normal(size=(300, 12)), payloads, tests)
    results = pd.concat([results, nearbench.run(write_experiment(Path(), index, source="either"))])
    assert results.status.eq("ok").all(), results.error.dropna().tolist()
    assert results.filter_method.eq("native").all() and len(results) == 7
    assert results.recall.min() >= least_recall, results.recall.tolist()
