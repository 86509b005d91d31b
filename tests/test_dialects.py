"""Text tables in every dialect, and what each column is taken for."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearbench

PAIRS = [[0.1, 0.2], [0.4, 0.5]]
SQUARE = [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5], [7.5, 8.5, 9.5]]


def whole(source, content=None, **options):
    if content is not None:
        Path(source).write_text(content, encoding="utf-8")
    return nearbench.load_dataset(source, holdout=0, **options)


def saved_as(frame, name):
    writers = {
        "t.csv": lambda: frame.to_csv(name, index=False),
        "t.parquet": lambda: frame.to_parquet(name),
        "t.arrow": lambda: frame.to_feather(name),
        "t.jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "t.json": lambda: frame.to_json(name, orient="records"),
        "t.xlsx": lambda: frame.to_excel(name, index=False),
    }
    if name == "frame":
        return frame
    writers[name]()
    return name


EVERY_FORMAT = pytest.mark.parametrize(
    "name", ["t.csv", "t.parquet", "t.arrow", "t.jsonl", "t.json", "t.xlsx", "frame"]
)


@pytest.mark.parametrize(
    "content",
    [
        "  1.5  2.5  3.5\n  4.5  5.5  6.5\n  7.5  8.5  9.5",
        "1.5\t\t2.5 3.5\n4.5\t5.5\t\t6.5\n7.5 8.5\t9.5\n",
        "AA   1.5  2.5  3.5   cp\nB 4.5  5.5  6.5  im\nCCC  7.5  8.5  9.5   cp\n",
        '1.5  2.5  3.5\t"ford torino"\n4.5  5.5  6.5\t"amc"\n7.5  8.5  9.5\t"a b c"\n',
        "doc 1\t1.5\t2.5\t3.5\ndoc 2\t4.5\t5.5\t6.5\ndoc 3\t7.5\t8.5\t9.5\n",
        "a,b,c\n1.5,2.5,3.5,\n4.5,5.5,6.5\n7.5,8.5,9.5,,\n",
        "a,b,c,\n1.5,2.5,3.5\n4.5,5.5,6.5,\n7.5,8.5,9.5,\n",
        "1.5, 2.5, 3.5\n4.5, 5.5, 6.5\n7.5, 8.5, 9.5\n",
        "Width, cm;b;c\n1,5;2,5;3,5\n4,5;5,5;6,5\n7,5;8,5;9,5\n",
        "1,5\t2,5\t3,5\n4,5\t5,5\t6,5\n7,5\t8,5\t9,5\n",
        "sep=|\na|b|c\n1.5|2.5|3.5\n4.5|5.5|6.5\n7.5|8.5|9.5\n",
        "# made on 2026 01 02\n# a b c\n1.5 2.5 3.5\n4.5 5.5 6.5\n7.5 8.5 9.5\n",
        "# run 1 2 3 4 5\n1.5 2.5 3.5\n4.5 5.5 6.5\n7.5 8.5 9.5\n",
        '"a" "b" "c"\n"1" 1.5 2.5 3.5\n"2" 4.5 5.5 6.5\n"3" 7.5 8.5 9.5\n',
        "name,a,b,c\nx,1.5,2.5,3.5\ny,4.5,5.5,6.5\nz,7.5,8.5,9.5\nTotal,13.5,16.5,19.5\n",
        "a,b,c\r1.5,2.5,3.5\r4.5,5.5,6.5\r7.5,8.5,9.5\r",
        ', 1.5 2.5 3.5\n" 4.5 5.5 6.5\nat name@x 7.5 8.5 9.5\n',
        "3 3\n7 1.5 2.5 3.5\n2 4.5 5.5 6.5\n5 7.5 8.5 9.5\n",
        "1 1:1.5 2:2.5 3:3.5\n0 1:4.5 2:5.5 3:6.5\n1 1:7.5 2:8.5 3:9.5\n",
        "     a    b    c\n0  1.5  2.5  3.5\n1  4.5  5.5  6.5\n2  7.5  8.5  9.5\n",
        '"a" "b" "c"\n"3" 1.5 2.5 3.5\n"7" 4.5 5.5 6.5\n"12" 7.5 8.5 9.5\n',
        "#a,1.5,2.5,3.5\n#b,4.5,5.5,6.5\nc,7.5,8.5,9.5\n",
        "v\n[1.5 2.5 3.5]\n[4.5 5.5 6.5]\n[7.5 8.5 9.5]\n",
    ],
)
def test_each_dialect_gives_the_same_rows(content):
    assert whole("t.txt", content).vectors.tolist() == SQUARE


def test_random_tables_in_random_dialects():
    random = np.random.default_rng(0)
    for _ in range(150):
        values = random.normal(0, 50, (random.integers(2, 9), random.integers(2, 6))).round(random.integers(1, 3))
        frame = pd.DataFrame(values).add_prefix("x")
        if random.random() < 0.5:
            frame.insert(random.integers(2), "text", random.choice(["a b", "c, d", 'e "f"', "g;h", "i\nj"], len(frame)))
        separator = random.choice([",", ";", "\t", "|", " "])
        if separator == " " and "text" in frame:
            frame["text"] = frame["text"].str.replace("\n", " ")
        frame.to_csv(
            "t.txt", sep=separator, decimal=random.choice([".", ","]), index=False, header=random.random() < 0.7
        )
        assert whole("t.txt").vectors == pytest.approx(values), Path("t.txt").read_text()


@pytest.mark.parametrize("content", ["x\n1,5\n2,5\n", "5\t0.1 0.2\n7\t0.3 0.4\n"])
def test_two_readings_with_different_numbers_are_refused(content):
    with pytest.raises(ValueError, match="t.txt can be read in two ways: line . is"):
        whole("t.txt", content)


def test_an_aligned_row_that_is_short_is_refused():
    with pytest.raises(ValueError, match="line 3 has 3 columns, and the others have 4"):
        whole("t.txt", "a  1.5  2.5  3.5\nb  1.5  2.5  3.5\nc  1.5       3.5\nd  1.5  2.5  3.5\n")


@pytest.mark.parametrize("separator", [",", " "])
def test_the_header_that_numpy_writes(separator):
    np.savetxt("t.txt", [[0, 0.5, 1.5], [1, 2.5, 3.5]], delimiter=separator, header=separator.join(["label", "a", "b"]))
    data = whole("t.txt")
    assert (data.vectors.tolist(), data.labels.tolist()) == ([[0.5, 1.5], [2.5, 3.5]], [0, 1])


def test_libsvm_queries_are_as_wide_as_their_base():
    Path("t.txt").write_text("1 1:0.5 3:1.5\n-1 2:2\n")
    Path("q.libsvm").write_text("1 2:7\n")
    data = nearbench.load_dataset("t.txt", "q.libsvm")
    assert data.vectors.tolist() == [[0.5, 0, 1.5], [0, 2, 0]] and data.labels.tolist() == [1, -1]
    assert data.queries.tolist() == [[0, 7, 0]]


@pytest.mark.parametrize(
    "form",
    [
        "[np.float32({}), np.float32({})]",
        "tensor([{}, {}])",
        "tensor([[{}, {}]], device='cuda:0', grad_fn=<AddBackward0>)",
        "array([{}, {}], dtype=float32)",
        "{} {}",
        "c({}, {})",
        "WrappedArray({}, {})",
        "{},{}",
        "{};{}",
        "[[{} {}]]",
        "['{}', '{}']",
        "{{{},{}}}",
    ],
)
def test_an_embedding_in_any_form_wins_over_the_count_beside_it(form):
    pd.DataFrame({"n_tokens": [5, 9], "embedding": [form.format(*pair) for pair in PAIRS]}).to_csv("t.csv", index=False)
    data = whole("t.csv")
    assert data.vectors.tolist() == PAIRS and data.attributes["n_tokens"].tolist() == [5, 9]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[pair] for pair in PAIRS]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(PAIRS)),
        pa.array([{"values": pair} for pair in PAIRS]),
        pa.array([list(map(str, pair)) for pair in PAIRS]),
    ],
)
def test_nested_embeddings(column):
    pq.write_table(pa.table({"n_tokens": [5, 9], "embedding": column}), "t.parquet")
    assert whole("t.parquet").vectors.tolist() == PAIRS


@pytest.mark.parametrize(
    "cell", ["1:0.5 7:1.5", "(3,[0,2],[0.1,0.3])", '{"v": [0.1, 0.2]}', "[0.1 0.2 ... 0.8 0.9]", bytes(range(64))]
)
def test_an_embedding_that_cannot_be_read_is_named(cell):
    with pytest.raises(ValueError, match='column "embedding"'):
        whole(pd.DataFrame({"n_tokens": [5, 9], "embedding": cell}))


@pytest.mark.parametrize("columns", [32, 800, 1001])
def test_arrays_as_pandas_prints_them(columns):
    rows = np.random.default_rng(0).random((50, columns))
    pd.DataFrame({"text": ["a b\nc d"] * 50, "embedding": list(rows)}).to_csv("t.csv")
    if columns > 1000:
        with pytest.raises(ValueError, match='cut to "..."'):
            whole("t.csv")
    else:
        np.testing.assert_allclose(whole("t.csv").vectors, rows, atol=1e-7)


def test_lists_inside_a_record_do_not_rival_the_vector_beside_it():
    pq.write_table(pa.table({"values": PAIRS, "sparse": [{"indices": [1, 7], "values": [0.5, 2]}] * 2}), "t.parquet")
    data = whole("t.parquet")
    assert data.vectors.tolist() == PAIRS and data.left_out == ["sparse.indices", "sparse.values"]


def test_text_over_several_lines():
    content = 'text,embedding\n"a b\nc d","[0.1, 0.2]"\n"e f\ng h","[0.4, 0.5]"'
    assert whole("t.csv", content).vectors.tolist() == PAIRS


def test_a_pair_in_one_cell_does_not_displace_other_numbers():
    with pytest.raises(ValueError, match='2 numbers in each cell of "place", or a, b; choose with --columns'):
        whole(pd.DataFrame({"a": [1.5, 2], "b": [3.5, 1], "place": ["(1.5, 2.5)", "(3.5, 4.5)"]}))


def test_a_telephone_number_is_not_taken_for_the_vector():
    with pytest.raises(ValueError, match='3 numbers in each cell of "phone", or x, y'):
        whole("t.csv", "x,y,phone\n0.5,1.5,555 100 1000\n2.5,3.5,555 101 1007\n")


def test_every_row_having_a_cell_too_many_is_refused():
    with pytest.raises(ValueError, match="line 2 has 4 columns, and the header has 3"):
        whole("t.csv", "a,b,label\n1,5,2,x\n1,7,3,y\n4,5,6,x\n")


def test_codes_keep_their_zeros():
    assert whole("t.csv", "id,x\n007,1.5\n010,2.5\n").attributes["id"].tolist() == ["007", "010"]


@EVERY_FORMAT
def test_decisions_rest_on_all_the_rows_in_every_format(name):
    halves = np.arange(1200) / 2 + 0.25
    frame = pd.DataFrame({"x": np.tile(np.arange(300), 4), "NO": halves, "Index": np.arange(1200) % 7})
    frame = frame.assign(**{"pipe ID": halves, "specimen": range(5, 1205), "user_id": 7, "note": "a"})
    data = whole(saved_as(frame, name))
    assert data.columns == ["x", "NO", "Index", "pipe ID"]
    assert list(data.attributes) == data.left_out == ["specimen", "user_id", "note"]


@EVERY_FORMAT
@pytest.mark.parametrize("cell", ["5%", "<5", "16-", "$ 5", "5 kg"])
def test_decorated_numbers_are_refused_by_cell(name, cell):
    with pytest.raises(ValueError, match='column "b": ".*" is not a number'):
        whole(saved_as(pd.DataFrame({"a": [1.5, 2.5, 3.5], "b": [cell, cell, "7"]}), name))


def test_attributes_follow_their_rows_through_the_split():
    frame = pd.DataFrame({"x": np.arange(40) / 2, "colour": [f"c{row}" for row in range(40)]})
    data = nearbench.load_dataset(saved_as(frame, "t.csv"))
    assert data.attributes["colour"].tolist() == [f"c{row}" for row in data.row_ids]
    assert data.query_attributes["colour"].tolist() == [f"c{row}" for row in data.query_row_ids]
    assert (data.queries[:, 0] == data.query_row_ids / 2).all()


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "values", "lines"])
def test_json_as_pandas_writes_it(orient):
    options = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    pd.DataFrame(SQUARE, columns=list("abc")).to_json("t.json", **options)
    assert whole("t.json").vectors.tolist() == SQUARE


def test_json_objects():
    reply = {"object": "list", "data": [{"index": row, "embedding": pair} for row, pair in enumerate(PAIRS)]}
    assert whole("t.json", json.dumps(reply)).vectors.tolist() == PAIRS
    assert whole("t.json", json.dumps({"embeddings": PAIRS, "labels": [3, 4]})).labels.tolist() == [3, 4]
    assert whole("t.json", json.dumps([[*pair, "a"] for pair in PAIRS]), label=3).vectors.tolist() == PAIRS
    with pytest.raises(ValueError, match="could be columns or rows"):
        whole("t.json", json.dumps({"cat": PAIRS[0], "dog": PAIRS[1]}))
