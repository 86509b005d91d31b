"""The estimators and the study beside scikit-learn, with the same answers."""

import tempfile

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import nearbench
from common import THREADS, command, header, mnist, publish, row, start, timed
from nearbench.data.split import stratified_order

start()
(vectors, queries), labels, answers = mnist(), nearbench.load_dataset("mnist").labels, {}
header("Work", "Ours, s", "scikit-learn, s", "Lead")


def race(work, ours, theirs):
    ours_s = timed(lambda: answers.update(ours=ours()), budget=3)
    theirs_s = timed(lambda: answers.update(theirs=theirs()), budget=8)
    row(work, ours_s, theirs_s, f"{theirs_s / ours_s:.1f}x")
    return answers["ours"], answers["theirs"]


ours, theirs = race(
    "Fit and predict, MNIST, k = 3",
    lambda: nearbench.KNNClassifier(3, threads=THREADS).fit(vectors, labels).predict(queries),
    lambda: KNeighborsClassifier(3).fit(vectors, labels).predict(queries),
)
assert np.array_equal(ours, theirs)

ks, X, y = list(range(1, 16)), vectors[:10_000], labels[:10_000]
order = stratified_order(len(y), y, seed=1)
folds = [(np.setdiff1d(order, order[n::5]), order[n::5]) for n in range(5)]
with tempfile.TemporaryDirectory() as out:
    ours, theirs = race(
        "Five folds, 15 values of k, both votes, 10,000 rows",
        lambda: nearbench.knn_study(
            X, out, label=y, queries=X[:1], k=ks, metric="euclidean", scaling="none", threads=THREADS
        ),
        lambda: GridSearchCV(
            KNeighborsClassifier(), {"n_neighbors": ks, "weights": ["uniform", "distance"]}, cv=folds
        ).fit(X, y),
    )
    # Rows at exactly the same distance may be taken in another order.
    assert np.allclose(ours.sort_values("k", kind="stable").cv_score, theirs.cv_results_["mean_test_score"], atol=2e-4)
    row("`nearbench knn iris`, from start to exit", command("knn", "iris", "--out", out), "", "")
publish()
