#!/usr/bin/env bash
# Run every experiment and rewrite its report in reports/. Use a quiet machine.
# The field needs the extra `all`, with PG* set for pgvector and REDIS_URL for redis.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -f experiments/data/sentences.npy ] || python experiments/make_embeddings.py
[ -f experiments/data/packages.parquet ] || python experiments/make_packages.py
field=(
  linear cells faiss rabitq lorann scann svs pynndescent deglib kannolo hnswlib usearch voyager nmslib ngt diskann
  annoy sklearn qdrant lancedb chroma redis pgvector
)
for name in field_mnist field_sentences; do
  nearbench run "experiments/$name.toml" --force "${field[@]/#/--index=}"
  nearbench report "results/$name" --output "reports/$name.md"
done
for name in iris_mnist pca_and_approximation filtered_packages updates_sentences load_sentences shrinking_sentences; do
  nearbench run "experiments/$name.toml" --force
  nearbench report "results/$name" --output "reports/$name.md"
done
nearbench knn experiments/mnist_knn.toml
nearbench report results/mnist_knn --output reports/mnist_knn.md
python experiments/scaling.py
python experiments/scan_or_tree.py
