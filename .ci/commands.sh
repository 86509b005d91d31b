#!/usr/bin/env bash
# Each command once, as a user would call it, in the current folder.
set -euo pipefail

python - <<'PYTHON'
import numpy as np, pandas as pd
rows = np.random.default_rng(0).normal(size=(200, 3))
table = pd.DataFrame(rows, columns=list("abc")).assign(label=np.where(rows[:, 0] > 0, "caf\u00e9", "th\u00e9"))
table.to_csv("table.csv", index=False)
table.to_parquet("table.parquet")
table.to_json("table.jsonl", orient="records", lines=True)
PYTHON
printf 'rounds = 1\nrepeat_time = 0.01\n[[dataset]]\nsource = "table.csv"\n' >quick.toml
printf 'rounds = 0\n[[dataset]]\nsource = "mnist"\n[[index]]\nname = "linear"\n' >mnist.toml

{
  nearbench --help
  nearbench run --help
  nearbench list
  nearbench run quick.toml
  nearbench run mnist.toml
  nearbench report results/quick --output quick.md
  nearbench diff results/quick results/quick
  nearbench tune table.parquet --recall 0.9 --index linear --index faiss --budget 5s
  nearbench build iris --index cells --output iris_index
  nearbench knn table.jsonl
  nearbench truth iris --output iris.hdf5
  nearbench check faiss
} >output.txt

python - <<'PYTHON'
import nearbench, psycopg, distributed
results = nearbench.load_results("results/quick")
assert results["index"].nunique() >= 7 and results.status.eq("ok").all(), results
assert nearbench.load_results("results/mnist").accuracy[0] == 0.9665
for name in ("table.csv", "table.parquet", "table.jsonl"):
    data = nearbench.load_dataset(name)
    assert set(data.labels) == {"caf\u00e9", "th\u00e9"}, set(data.labels)
assert nearbench.KNNClassifier(1).fit(data.vectors, data.labels).score(data.vectors, data.labels) == 1
PYTHON
