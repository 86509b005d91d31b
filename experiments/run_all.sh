#!/usr/bin/env bash
# Run every experiment and rewrite its report in reports/. Use a quiet machine, with PG* set for pgvector.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -f experiments/data/sentences.npy ] || python experiments/make_embeddings.py
for name in iris_mnist pca_and_approximation sentence_embeddings; do
  nearbench run "experiments/$name.toml" --force
  nearbench report "results/$name" --output "reports/$name.md"
done
nearbench knn experiments/mnist_knn.toml
nearbench report results/mnist_knn --output reports/mnist_knn.md
python experiments/scaling.py
python experiments/scan_or_tree.py
