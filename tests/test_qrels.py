"""nDCG, against trec_eval's own code."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import nearbench
from conftest import cli, fake, words

QUICK = {"rounds": 0, "repeat_time": 0.005}
FILES = {"source": "rows.csv", "dataset": {"queries": "queries.csv", "qrels": "qrels.txt", "id": "key"}}


def write_table(name, keys, rows):
    pd.DataFrame(rows).add_prefix("x").assign(key=keys).to_csv(name, index=False)


def test_the_known_answer(experiment):
    write_table("rows.csv", ["A", "B", "X"], np.eye(3))
    write_table("queries.csv", ["q"], [[1.0, 0.5, 0]])
    Path("qrels.txt").write_text("q 0 A 2\nq 0 B 1\n")
    row = nearbench.run(experiment(fake("Fixed", answer="1 2 0"), k=3, **FILES)).iloc[0]
    assert (row.ndcg, row.ndcg_exact, row.ndcg_diff) == pytest.approx((0.7602, 1, -0.2398), abs=1e-4)


@pytest.fixture
def judged():
    """Ids that are shuffled numbers. Some queries are not judged, and some documents are not there."""
    random = np.random.default_rng(0)
    rows, queries = random.normal(size=(300, 6)), random.normal(size=(80, 6))
    keys = 1000 + random.permutation(300)
    write_table("rows.csv", keys, rows)
    write_table("queries.csv", np.arange(80)[::-1] * 3, queries)
    near = nearbench.exact_neighbors(rows, queries, 30)[0]
    qrels = {}
    for query in range(60):
        documents = [*keys[random.choice(near[query], random.integers(1, 16), replace=False)], 7]
        qrels[str(3 * (79 - query))] = {str(key): int(random.integers(-1, 4)) for key in documents}
    lines = [(query, document, grade) for query, grades in qrels.items() for document, grade in grades.items()]
    Path("qrels.txt").write_text("".join(f"{query} Q0 {document} {grade}\n" for query, document, grade in lines))
    return rows, queries, keys, qrels, lines


def trec_scores(judged, columns):
    rows, queries, keys, qrels, _ = judged
    found = nearbench.exact_neighbors(rows[:, :columns], queries[:, :columns], 10)[0]
    run = {
        str(3 * (79 - q)): {str(keys[row]): -1.0 * rank for rank, row in enumerate(ids)} for q, ids in enumerate(found)
    }
    scores = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run)
    return np.array([scores[query]["ndcg_cut_10"] for query in qrels])


def test_ndcg_and_its_paired_difference_match_trec_eval(judged, experiment):
    exact, truncated = nearbench.run(experiment({"name": "linear", "truncate": [0, 3]}, **FILES), "out").itertuples()
    best, worse = trec_scores(judged, 6), trec_scores(judged, 3)
    assert (exact.ndcg, truncated.ndcg, truncated.n_judged) == pytest.approx((best.mean(), worse.mean(), 60))
    assert (exact.ndcg_diff_low, exact.ndcg_diff_high) == (0, 0)
    half = 2.001 * (worse - best).std(ddof=1) / 60**0.5
    ends = truncated.ndcg_diff_low, truncated.ndcg_diff_high
    assert ends == pytest.approx((worse - best).mean() + np.array([-half, half]), rel=1e-3)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert f"60 of {len(judged[4])} judgements name an unknown document" in page and "Against exact" in page


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("query-id\tcorpus-id\tscore\r\n", "{}\t{}\t{}\r\n", "utf-8-sig"),
        ("", "{}\t0\t{}\t{}\n", "utf-8"),
        ("\n", "  {}   0{}  {} \n\n", "utf-8"),
        ('"query","doc","grade"\n', '"{}","{}",{}.0\n', "utf-8"),
    ],
)
def test_every_layout_gives_the_same_judgements(judged, header, line, encoding):
    Path("other.tsv").write_bytes((header + "".join(line.format(*each) for each in judged[4])).encode(encoding))
    one, other = (
        nearbench.load_dataset("rows.csv", "queries.csv", id="key", qrels=name) for name in ("qrels.txt", "other.tsv")
    )
    assert np.array_equal(list(vars(one.judgements).values()), list(vars(other.judgements).values()))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a 0 b 1\n", [], "none of the 1 judgements in qrels.txt matches"),
        ("0 0 1000 1\n0 0 1000 2\n", [], "line 2 judges 1000 for 0 again"),
        ("0 0 1000 1\n0 1001\n", [], "line 2 should be"),
        ("0 Q0 1000 1 0.5 run\n" * 2, [], "line 2 should be"),
        ("0 0 1000 1\n", ["--id", "nope"], 'the rows have no column "nope"'),
    ],
)
def test_wrong_judgements_are_refused(judged, text, flags, message):
    Path("qrels.txt").write_text(text)
    done = cli("run", "rows.csv", "--queries", "queries.csv", "--qrels", "qrels.txt", "--id", "key", *flags)
    assert done.returncode == 2 and message in words(done.stderr)


def test_new_judgements_are_scored_with_no_new_measurement(judged, experiment):
    path = experiment({"name": "linear"}, **FILES)
    before = nearbench.run(path, "out").iloc[0]
    Path("qrels.txt").write_text("\n".join(Path("qrels.txt").read_text().splitlines()[:40]))
    after = nearbench.run(path, "out").iloc[0]
    assert after.qps == before.qps and after.n_judged < before.n_judged


def test_tune_asks_for_a_share_of_exact_searchs_score(judged, experiment):
    path = experiment({"name": "linear", "truncate": [2, 0]}, **FILES)
    tuned = nearbench.tune(path, ndcg=0.99, objective="memory", **QUICK)
    assert tuned.params.get("truncate", 0) in (0, 6) and "1.0000 of exact" in tuned.headline
    assert nearbench.tune(experiment({"name": "linear", "truncate": 2}, **FILES), ndcg=0.99, **QUICK).index is None
    with pytest.raises(ValueError, match="needs judgements"):
        nearbench.tune("iris", ndcg=0.99)


@pytest.mark.parametrize("keys", [["1.1", "1.10", "0704.0010"], [str(2**63 + n) for n in range(3)], ["7", "007", "70"]])
@pytest.mark.parametrize("is_beside", [False, True])
def test_ids_that_look_like_numbers_stay_as_written(keys, is_beside):
    frame = pd.DataFrame(np.eye(3)).add_prefix("x").assign(_id=keys)
    frame.to_csv("rows.csv", index=False)
    frame[["_id"]].to_csv("ids.csv", index=False)
    Path("qrels.txt").write_text("".join(f"{keys[n]} 0 {keys[2 - n]} 1\n" for n in range(3)))
    if is_beside:
        data = nearbench.load_dataset(
            np.eye(3), np.eye(3), attributes="ids.csv", query_attributes="ids.csv", qrels="qrels.txt"
        )
    else:
        data = nearbench.load_dataset("rows.csv", "rows.csv", qrels="qrels.txt")
    assert data.vectors.shape == (3, 3)
    assert (data.judgements.queries.tolist(), data.judgements.rows.tolist()) == ([0, 1, 2], [2, 1, 0])


@pytest.mark.parametrize(("column", "keys"), [("_id", {"qrels": "qrels.txt"}), ("key", {"id": "key"})])
def test_ids_that_look_like_decimals_are_no_dimension_of_the_winner(column, keys):
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3))).add_prefix("x")
    frame.assign(**{column: [f"0704.{n:04d}" for n in range(40)]}).to_csv("rows.csv", index=False)
    Path("qrels.txt").write_text("0704.0001 0 0704.0010 1\n")
    tuned = nearbench.tune("rows.csv", 0.5, queries="rows.csv", index="linear", out="out", **keys, **QUICK)
    names = {}
    exec(tuned.code, names)
    assert names["data"].vectors.shape == (40, 3)
    assert cli("build", "out/best.toml", "--output", "saved").returncode == 0
    assert nearbench.load_index("saved").search(frame.to_numpy(), 1).ravel().tolist() == list(range(40))


def test_long_whole_numbers_keep_every_digit():
    keys = [str(2**62 + n) for n in range(3)]
    pd.DataFrame(np.eye(3)).add_prefix("x").assign(user_id=keys).to_csv("rows.csv", index=False)
    assert list(map(str, nearbench.load_dataset("rows.csv", holdout=0).attributes.user_id)) == keys


def test_judgements_need_their_queries(judged):
    with pytest.raises(ValueError, match="needs the queries that it judges"):
        nearbench.load_dataset("rows.csv", id="key", qrels="qrels.txt")
