"""Tables as dicts, `--param`, and `nearbench.best`."""

import json

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, fake, words

QUICK = {"rounds": 0, "repeat_time": 0.005}


def test_index_takes_tables_beside_names():
    tables = [{"name": "faiss", "factory": "IVF4,Flat", "nprobe": np.array([1, 4])}, "linear"]
    results = nearbench.run("iris", index=[*tables, {"name": "cells", "probes": range(1, 3)}], **QUICK)
    assert results["index"].tolist() == ["faiss", "faiss", "cells", "cells", "linear"]
    assert [json.loads(params).get("nprobe") for params in results.params[:2]] == [1, 4]
    with pytest.raises(nearbench.InputError, match='no parameter "prbes"'):
        nearbench.run("iris", index={"name": "cells", "prbes": 1})


def test_run_takes_param(experiment):
    path = experiment({"name": "faiss", "factory": "Flat"}, {"name": "linear"})
    flags = "--index", "faiss", "--param", "factory=IVF4,Flat", "--param", "nprobe=[1,2]"
    assert cli("run", path, *flags, "--out", "out").returncode == 0
    assert [json.loads(params) for params in nearbench.load_results("out").params] == [
        {"factory": "IVF4,Flat", "nprobe": 1},
        {"factory": "IVF4,Flat", "nprobe": 2},
    ]
    assert "one --index" in words(cli("run", "iris", "--param", "nprobe=1").stderr)


def test_best_names_the_winner_within_the_limits():
    indexes = [fake("Server"), {"name": "linear", "truncate": [1, 4]}]
    results = nearbench.run("iris", "out", index=indexes, k=[5, 10], **QUICK)
    with pytest.raises(nearbench.InputError, match="differ in k"):
        nearbench.best(results)
    results = results[results.k == 10]
    choice = nearbench.best(results, objective="latency")
    assert (choice.index, choice.params) == ("linear", {"truncate": 4})
    fastest = results.loc[results.qps.idxmax()]
    assert nearbench.best(results, recall=0.001).params == json.loads(fastest.params)
    nothing = nearbench.best(results, max_build="0.000001s")
    assert nothing.index is None and "its build takes" in nothing.headline


def test_a_table_keeps_to_its_own_run():
    first = nearbench.run("iris", "out", index="linear", **QUICK)
    nearbench.run("iris", "out", index="kdtree", **QUICK)
    assert (nearbench.best(first).index, nearbench.best("out").index) == ("linear", "kdtree")
    with pytest.raises(nearbench.InputError, match="give an output folder"):
        nearbench.best(pd.read_csv("out/results.csv"))
