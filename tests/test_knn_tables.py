"""`knn` on tables with categories, gaps and names in them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nearbench
from conftest import cli
from nearbench.data.split import stratified_order

QUICK = {"k": [1, 9], "repeats": 1}


def passengers(rows, seed=0):
    random = np.random.default_rng(seed)
    sex = random.choice(["male", "female"], rows, p=[0.7, 0.3])
    return pd.DataFrame(
        {
            "PassengerId": np.arange(rows) + 1000 * seed,
            "Survived": ((sex == "female") ^ (random.random(rows) < 0.1)).astype(int),
            "Name": [f"Doe, Mr. {seed} no {row}" for row in range(rows)],
            "Sex": sex,
            "Age": np.where(random.random(rows) < 0.2, np.nan, random.uniform(1, 80, rows)),
            "Ticket": [f"PC {row}" if row % 4 == 0 else str(7 * row + 300) for row in range(rows)],
            "Fare": random.exponential(30, rows),
            "Children": random.choice(["0", "1", "2", "3+"], rows),
            "Embarked": random.choice(np.array(["S", "C", None]), rows),
        }
    )


def printed_code(output):
    return output[output.index("import nearbench") :]


def test_each_fold_equals_scikit_learns_own_pipeline():
    frame = passengers(300)
    options = {"label": "Survived", "scaling": "zscore", "metric": "euclidean"} | QUICK
    table = nearbench.knn_study(frame[:240], queries=frame[240:], **options)
    order = stratified_order(240, frame["Survived"][:240].to_numpy(), seed=1)
    folds = [(np.setdiff1d(order, order[n::5]), order[n::5]) for n in range(5)]
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = OneHotEncoder(sparse_output=False)
    columns = make_column_transformer((numbers, ["Age", "Fare"]), (encoder, ["Sex", "Children", "Embarked"]))
    for row in table.itertuples():
        model = make_pipeline(columns, KNeighborsClassifier(row.k, weights=row.weights))
        expected = cross_val_score(model, frame[:240], frame["Survived"][:240], cv=folds).mean()
        assert row.cv_score == pytest.approx(expected)


@pytest.mark.parametrize("label", ["Survived", "Fare"])
def test_the_printed_code_gives_the_predictions(label):
    frame = passengers(300).round(0)
    frame.loc[[3, 8], label] = np.nan
    frame.to_csv("train.csv", index=False, na_rep="NA")
    new = passengers(80, seed=1).drop(columns=label).round(0)
    new.loc[0, ["Name", "Embarked"]] = ["=1+1", "never seen"]
    new.iloc[:, ::-1].to_csv("new.csv", index=False)
    result = cli("knn", "train.csv", "--label", label, "--predict", "new.csv", "-k", "3,9", "--repeats", 1)
    assert "left out: PassengerId, Name, Ticket" in result.stderr
    assert "encoded as categories: Sex, Children, Embarked" in result.stderr
    assert (
        f"median: {frame.drop([3, 8]).Age.isna().sum()} in Age; rows left out for having no label: 2" in result.stderr
    )
    variables = {}
    exec(printed_code(result.stdout), variables)
    assert len(variables["y"]) == 298
    written = pd.read_csv("results/train/predictions.csv")
    assert written["prediction"].tolist() == pytest.approx(variables["model"].predict(pd.read_csv("new.csv")))
    assert written["PassengerId"].tolist() == new["PassengerId"].tolist() and written["Name"][0] == "'=1+1"


def test_the_printed_code_runs_on_plain_vectors():
    rows = nearbench.load_dataset("wine").queries + 0.1
    np.save("new.npy", rows)
    result = cli("knn", "wine", "--predict", "new.npy", "--index", "kdtree", "--pca", 5, "-k", 5, "--repeats", 1)
    variables = {}
    exec(printed_code(result.stdout), variables)
    assert pd.read_csv("results/wine/predictions.csv").prediction.tolist() == variables["model"].predict(rows).tolist()
    cli("knn", "wine", "-k", 1, "--repeats", 1)
    assert not Path("results/wine/predictions.csv").exists() and list(Path("results/wine").glob("*/*/predictions.csv"))


def test_new_rows_with_no_header_and_no_label():
    Path("t.data").write_text("".join(f"{'ab'[row % 2]},{row % 2 * 100 + row / 7},{row % 3}\n" for row in range(40)))
    Path("new.data").write_text("101.5,1\n,2\n0.5,0\n")
    nearbench.knn_study("t.data", "out", label=1, predict="new.data", **QUICK)
    assert pd.read_csv("out/predictions.csv").prediction[[0, 2]].tolist() == ["b", "a"]
    with pytest.raises(ValueError, match='has no column "Sex"'):
        nearbench.knn_study(passengers(99), label="Survived", predict=passengers(9).drop(columns="Sex"))


def test_predictions_keep_the_rows_and_the_codes_of_the_new_file():
    rows = "".join(f"{n},{'01,g' if n % 3 == 0 else '2,n' if n % 3 == 1 else '2A,n'}\n" for n in range(60))
    Path("t.csv").write_text("id,a,y\n" + rows)
    Path("new.csv").write_text("id,a\n1e5,01\n,\n7,2\n,\n")
    variables = {}
    exec(printed_code(cli("knn", "t.csv", "--label", "y", "--predict", "new.csv", "-k", 1).stdout), variables)
    written = pd.read_csv("results/t/predictions.csv", dtype=str, keep_default_na=False)
    assert written["id"].tolist() == ["1e5", "", "7"] and written["prediction"][[0, 2]].tolist() == ["g", "n"]
    assert written["prediction"].tolist() == variables["predictions"].tolist()


def test_a_table_of_words_with_no_header():
    Path("t.data").write_text("low,big,acc\nhigh,big,no\nlow,small,no\n" * 9)
    assert nearbench.load_labelled("t.data", label=3)[0].shape == (27, 2)


def test_the_baseline_and_each_class_are_shown():
    frame = passengers(400)
    frame = frame[(frame.Survived == 0) | (frame.index % 3 > 0)]
    frame = frame.assign(PassengerId=range(len(frame)))
    frame[:250].to_csv("t.csv", index=False)
    frame[250:].to_csv("q.csv", index=False)
    output = cli("knn", "t.csv", "--queries", "q.csv", "--label", "Survived", "-k", 9, "--repeats", 1).stdout
    variables = {}
    exec(printed_code(output), variables)
    model = variables["model"].fit(variables["X"][:250], variables["y"][:250])
    scores = precision_recall_fscore_support(variables["y"][250:], model.predict(variables["X"][250:]), average=None)
    precision, recall, f1, count = (column[1] for column in scores)
    text = " ".join(output.split())
    assert f"1 {count} {recall:.4f} {precision:.4f} {f1:.4f}" in text and recall > 0.6
    assert f'Baseline, always "0": {1 - frame.Survived[:250].mean():.2%}' in text
    assert "Baseline, always the mean: RMSE" in " ".join(cli("knn", "diabetes", "-k", 9, "--repeats", 1).stdout.split())


def test_run_still_refuses_a_gap_and_knn_a_slip():
    frame = passengers(99).drop(columns=["Ticket", "Children"])
    with pytest.raises(ValueError, match='column "Age": the cell is empty'):
        nearbench.run(frame, label="Survived")
    frame["Fare"] = ["12..5", *frame["Fare"][1:]]
    with pytest.raises(ValueError, match='row 0, column "Fare": "12..5" is not a number'):
        nearbench.knn_study(frame, label="Survived")


def test_the_names_of_the_classes_do_not_predict_their_numbers():
    frame = passengers(99)[["Fare", "Survived"]]
    frame["alive"] = frame["Survived"].map({0: "no", 1: "yes"})
    assert nearbench.load_labelled(frame, label="Survived")[0].shape == (99, 1)


def test_spellings_of_a_category_are_one():
    frame = pd.DataFrame({"sex": ["male", "Male ", "male", "female", "female", "?"] * 3, "label": [0, 1] * 9})
    assert nearbench.load_labelled(frame)[0]["sex"][:6].fillna("").tolist() == ["male"] * 3 + ["female"] * 2 + [""]


def test_the_simplest_of_equal_settings_is_chosen():
    labels = np.arange(200) % 2
    rows = np.random.default_rng(0).normal(size=(200, 40)) + 20 * labels[:, None] - 10
    table = nearbench.knn_study(
        rows, label=labels, scaling=["zscore", "none"], weights=["distance", "uniform"], **QUICK
    )
    assert set(table.metric) == {"euclidean", "manhattan", "chebyshev", "cosine"}
    assert table[table.chosen].iloc[0, :4].tolist() == ["none", "euclidean", "uniform", 9]


@pytest.mark.parametrize("index", ["linear", "faiss"])
def test_kneighbors_of_the_fitted_rows(index):
    rows = np.random.default_rng(0).normal(size=(50, 3))
    labels = np.arange(50) % 2
    ours = nearbench.KNNClassifier(3, index=index).fit(rows, labels)
    theirs = KNeighborsClassifier(3).fit(rows, labels)
    np.testing.assert_allclose(ours.kneighbors(), theirs.kneighbors())
    np.testing.assert_array_equal(ours.predict(None), theirs.predict(None))
    ids = ours.fit(np.zeros((50, 3)), labels).kneighbors(return_distance=False)
    assert ids.shape == (50, 3) and (ids != np.arange(50)[:, None]).all()
