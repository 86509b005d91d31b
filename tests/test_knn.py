import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nearbench
from conftest import FAKES, cli
from nearbench.data.split import stratified_order
from nearbench.workloads.voting import NO_VOTE, neighbor_weights, predict

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 5)) * [1, 2, 3, 40, 500]
QUANTITY = X[:, 0] + X[:, 1] + RANDOM.normal(size=300)
CLASSES = np.array(["low", "mid", "top"])[np.digitize(QUANTITY, [-1, 1])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [nearbench.KNNClassifier(), nearbench.KNNRegressor(weights="distance")])
def test_scikit_learns_own_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("index", "metric"),
    [("linear", "euclidean"), ("linear", "chebyshev"), ("kdtree", "manhattan"), ("faiss", "cosine")],
)
def test_predictions_equal_scikit_learns(index, metric, weights):
    queries, options = (
        X[190:],
        {"n_neighbors": 4, "weights": weights, "metric": metric},
    )  # ten are training rows
    ours, theirs = nearbench.KNNClassifier(index=index, **options), KNeighborsClassifier(**options)
    ours, theirs = (model.fit(X[:200], CLASSES[:200]) for model in (ours, theirs))
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-6)
    ours, theirs = nearbench.KNNRegressor(index=index, **options), KNeighborsRegressor(**options)
    np.testing.assert_allclose(*(m.fit(X[:200], QUANTITY[:200]).predict(queries) for m in (ours, theirs)), atol=1e-6)


def test_a_pipeline_on_an_approximate_index_is_searched_and_pickled():
    model = make_pipeline(
        StandardScaler(), nearbench.KNNClassifier(index="annoy", index_params={"trees": 9}, threads=1)
    )
    search = GridSearchCV(model, {"knnclassifier__n_neighbors": [1, 9]}, cv=3).fit(X, CLASSES)
    assert search.best_score_ > 0.6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_an_estimator_closes_each_index_that_it_has_done_with():
    model = nearbench.KNNClassifier(index=f"{FAKES}:Tidy")
    for _ in range(3):
        model.fit(X, CLASSES)
    assert len(list(Path().glob("held-*"))) == 1
    del model
    nearbench.knn_study(X, label=CLASSES, index=f"{FAKES}:Tidy", k=1, scaling="none", repeats=1)
    assert not list(Path().glob("held-*"))


def test_padding_and_repeats_do_not_vote():
    ids = np.array([[2, 2, 2, 0, 1], [2, -1, -1, -1, -1], [-1] * 5])
    assert predict(ids, neighbor_weights(ids), np.array([0, 0, 1, 2]), [1, 5]).tolist() == [
        [1, 1, NO_VOTE],
        [0, 1, NO_VOTE],
    ]


@pytest.mark.parametrize("pca", [None, 3])
def test_the_study_equals_a_pipeline_fitted_in_each_fold(pca):
    table = nearbench.knn_study(X, label=CLASSES, k=[1, 4, 9], scaling="zscore", metric="euclidean", repeats=1, pca=pca)
    data = nearbench.load_dataset(X, label=CLASSES)
    order = stratified_order(len(data.labels), data.labels, seed=1)
    folds = [(np.setdiff1d(order, order[n::5]), order[n::5]) for n in range(5)]
    for row in table[(table.weights == "uniform") | (pca is None)].itertuples():
        model = make_pipeline(StandardScaler(), PCA(pca), KNeighborsClassifier(row.k, weights=row.weights))
        assert row.cv_score == pytest.approx(cross_val_score(model, data.vectors, data.labels, cv=folds).mean())
        if row.chosen:
            assert row.test_score == model.fit(data.vectors, data.labels).score(data.queries, data.query_labels)
    best = table.loc[table.cv_score.idxmax()]
    assert table.test_score.notna().sum() == 1 and table.tied_with_best[table.chosen].item()
    assert table.cv_score[table.chosen].item() >= best.cv_score - best.cv_std / 5**0.5
    assert table.train_score[0] == 1


def test_the_queries_have_no_say_in_the_choice():
    frame = pd.DataFrame(X).assign(label=CLASSES)
    tables = [
        nearbench.knn_study(frame[:200], queries=queries, k=[1, 5], repeats=1) for queries in (frame[200:], frame[:9])
    ]
    pd.testing.assert_frame_equal(*(table.drop(columns="test_score") for table in tables))


def test_the_command_on_wine_and_diabetes():
    assert (
        cli("knn", "wine", "-k", "1,5", "--index", "faiss", "--param", "factory=HNSW8", "--repeats", 2).returncode == 0
    )
    wine = pd.read_csv("results/wine/knn.csv")
    assert len(wine) == 36 and not wine.tied_with_best[wine.scaling == "none"].any()
    assert "RMSE" in cli("knn", "diabetes", "-k", "1,15", "--repeats", 1).stdout
    assert pd.read_csv("results/diabetes/knn.csv").query("chosen").k.item() == 15
    assert "RMSE" in cli("knn", "digits", "-k", 3, "--task", "regression", "--metric", "euclidean").stdout


def test_image_data_shows_its_mistakes():
    nearbench.knn_study("digits", "out", k=[1, 25], scaling="none", metric="chebyshev")
    text = nearbench.write_report("out", "study.md").read_text(encoding="utf-8")
    assert "| Actual | 0 | 1 |" in text and len(list(Path("study_files").glob("*.png"))) == text.count("taken for") > 0


def test_a_vote_does_not_depend_on_neighbours_beyond_it():
    ids, distances, targets = np.array([[0, 1, 2]]), np.array([[0.5, 0.0, 0.7]]), np.array([0, 1, 0])
    assert predict(ids, neighbor_weights(ids, distances), targets, [1, 2, 3]).ravel().tolist() == [0, 1, 1]
    assert predict(ids, neighbor_weights(ids, distances), targets + 0.5, [1, 3]).ravel().tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("name", "labels", "are_classes"),
    [
        ("class", np.r_[np.arange(100).repeat(5), 7, 7], True),
        ("target", np.arange(100).repeat(5), True),
        ("target", np.random.default_rng(0).integers(0, 100, 500), False),
        ("label", np.arange(500) * 7 % 499, False),
    ],
)
def test_many_whole_numbers_are_classes_when_named_or_balanced_so(name, labels, are_classes):
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(len(labels)), name: labels})
    table = nearbench.knn_study(frame, k=1, scaling="none", metric="euclidean", repeats=1)
    assert ("cv_rmse" not in table) == are_classes


def test_awkward_labels(capsys):
    with pytest.raises(ValueError, match="no label to predict; name its column or .npy file with --label.*kind"):
        nearbench.knn_study(pd.DataFrame(X).assign(kind=CLASSES))
    with pytest.raises(ValueError, match="one class only"):
        nearbench.knn_study(X, label=["a"] * 300)
    with pytest.raises(ValueError, match="k = 200 is more than the 168 rows"):
        nearbench.knn_study(X, label=CLASSES, k=200)
    assert len(nearbench.knn_study(X, label=["rare"] * 3 + list(CLASSES[3:]), k=1, repeats=1)) == 18
    assert "only some folds: rare" in capsys.readouterr().err
