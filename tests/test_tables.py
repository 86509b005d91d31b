"""Tables as people save them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench

VALUES = [[1.5, 2000.25], [3.25, -4.0], [0.5, 6.0], [7.0, 8.5]]
LABELS = ["ёж", "b", "ёж", "猫"]
CLEAN = "width,mass,kind\n" + "".join(f"{a},{b},{label}\n" for (a, b), label in zip(VALUES, LABELS, strict=True))
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def read(name, content=None, width=2, **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return nearbench.load_dataset(name, np.zeros((1, width)), **options)


def numbered(header):
    return "".join(f"{header if n == 0 else n + 40},{line}\n" for n, line in enumerate(CLEAN.splitlines()))


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "decimal commas": COMMAS,
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in COMMAS.splitlines()),
    "thousands points": COMMAS.replace("2000,25", "2.000,25"),
    "thousands commas": CLEAN.replace("2000.25", '"2,000.25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Survey of 2026, second visit\n\n" + CLEAN,
    "padded title": "Survey,,\nExported:,2026,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("b\n", "b\n\n  \n,,\n") + ",,\n\n",
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "letter case": CLEAN.replace("kind", "KIND"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "Id": numbered("Id"),
    "unnamed index": numbered(""),
    "numbered columns": "0,1,kind\n" + BODY,
    "date column": CLEAN.replace("\n", ",01.03.2026\n").replace("01.03.2026", "seen", 1),
    "text column": CLEAN.replace("\n", ',"a, b"\n'),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_forms_give_the_clean_result(form):
    data = read("t.csv", FORMS[form], label="kind")
    assert data.vectors.tolist() == VALUES and data.labels.tolist() == LABELS


def test_no_header_and_gzip():
    data = read("t.csv.gz", gzip.compress(BODY.encode()), label="3")
    assert data.vectors.tolist() == VALUES and data.labels.tolist() == LABELS and "no header" in data.summary()
    assert read("whole.csv", "1,2\n3,4\n5,6\n").vectors.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert read("one.csv", "x\n1.5\n2\n", width=1).vectors.tolist() == [[1.5], [2]]
    np.savetxt("plain.txt", VALUES)
    assert read("plain.txt").vectors.tolist() == VALUES


def test_the_summary_and_columns():
    Path("t.csv").write_text(numbered("Id"), encoding="utf-8")
    assert read("t.csv").summary() == "t: 4 rows and 1 queries of 2 dimensions; no label; left out: Id, kind"
    assert read("t.csv", columns=["mass", "id"]).vectors[0].tolist() == [2000.25, 41]


def test_a_column_that_counts_the_rows_is_left_out():
    frame = pd.DataFrame({"specimen": range(1, 31), "a": np.linspace(0, 1, 30), "Class": [0] * 15 + [1] * 15})
    data = nearbench.load_dataset(frame)
    assert (data.vectors.shape, data.left_out, data.label) == ((21, 1), ["specimen"], "Class")


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.xlsx", "t.csv", "t.tsv"])
def test_every_table_format(name, as_list):
    frame = pd.DataFrame(
        {"emb": VALUES, "year": 2020} if as_list else dict(zip("ab", zip(*VALUES, strict=True), strict=True))
    )
    frame = frame.assign(id=[9, 8, 7, 6], kind=LABELS)
    {
        "t.parquet": lambda: frame.to_parquet(name),
        "t.jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "t.xlsx": lambda: frame.to_excel(name, startrow=2, startcol=1),
        "t.csv": lambda: frame.to_csv(name),
        "t.tsv": lambda: frame.to_csv(name, sep="\t", index=False),
    }[name]()
    for source in (name, frame):
        data = read(source, label="Kind")
        assert data.vectors.tolist() == VALUES and data.labels.tolist() == LABELS


def test_rising_whole_numbers_above_fractions_are_a_header():
    assert len(read("t.csv", "400,410,420\n" + "0.5,0.25,1.5\n" * 8, width=3).vectors) == 8


def test_a_saved_pandas_index_is_left_out_and_missing_values_are_refused():
    frame = pd.DataFrame(VALUES, columns=["a", "b"], index=pd.Index([9, 4, 7, 1], name="customer"))
    frame.to_parquet("t.parquet")
    assert read("t.parquet").vectors.tolist() == VALUES
    for holed in (frame.reindex([9, 5, 4]), frame.assign(c=np.nan)):
        holed.to_parquet("t.parquet")
        for source in (holed, "t.parquet"):
            with pytest.raises(ValueError, match="the cell is empty"):
                read(source)


def test_queries_take_the_decimal_mark_of_their_base():
    Path("t.csv").write_text(COMMAS, encoding="utf-8")
    Path("q.csv").write_text("width;mass\n1;1.100\n")
    assert nearbench.load_dataset("t.csv", "q.csv").queries.tolist() == [[1, 1100]]


def test_a_long_frame_of_plain_numbers():
    frame = pd.DataFrame(np.tile(VALUES, (500, 1)), columns=["a", "b"]).assign(id=range(2000), label=LABELS * 500)
    data = read(frame)
    assert data.vectors.tolist() == VALUES * 500 and data.labels.tolist() == LABELS * 500
    frame.loc[1500, "b"] = np.nan
    with pytest.raises(ValueError, match='row 1500, column "b"'):
        read(frame)


def test_bare_json_arrays():
    assert read("t.jsonl", "\n".join(map(json.dumps, VALUES))).vectors.tolist() == VALUES


def test_shards_in_number_order_with_their_own_queries():
    Path("set").mkdir()
    for name, rows in (("train-10", VALUES[2:]), ("train-9", VALUES[:2]), ("test", VALUES[:1])):
        pd.DataFrame({"id": range(len(rows)), "emb": rows}).to_parquet(f"set/{name}.parquet")
    data = nearbench.load_dataset("set")
    assert data.vectors.tolist() == VALUES and data.queries.tolist() == VALUES[:1]


def test_query_columns_are_matched_by_name():
    Path("t.csv").write_text(CLEAN, encoding="utf-8")
    Path("q.csv").write_text("Mass,kind,width\n2,b,1\n")
    data = nearbench.load_dataset("t.csv", "q.csv", "kind")
    assert data.queries.tolist() == [[1, 2]] and data.query_labels.tolist() == ["b"]
    Path("q.csv").write_text("width,mass,more\n1,2,3\n")
    with pytest.raises(ValueError, match="q.csv: the queries have 3 columns, but the vectors have 2"):
        nearbench.load_dataset("t.csv", "q.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN.replace("3.25", ""), 'line 3, column "width": the cell is empty'),
        (
            "t.csv",
            "\n\n" + CLEAN.replace("\n0.5", "\n\nabc"),
            'line 7, column "width": "abc" is not a number',
        ),
        ("t.csv", CLEAN.replace("6.0", "NaN"), 'line 4, column "mass": it is NaN'),
        ("t.csv", BODY.replace("1.5", "oops"), 'line 1, column 1: "oops" is not a number'),
        ("t.csv", "a,b\n1,n/a\n2,n/a\n3,n/a\n4,5\n", 'line 2, column "b": "n/a"'),
        ("t.csv", CLEAN.replace("0.5,", ""), "line 4 has 2 columns, and the header has 3"),
        ("t.csv", CLEAN[:-5], "line 5 has 2 columns"),
        ("t.csv", "a;b\n1,234;2\n3,456;4\n", 'line 2, column "a": the comma .* decimals or thousands'),
        ("t.csv", 'v\n"[1, 2]"\n"[1, 2]"\n"[3]"\n', 'line 4, column "v": the vector has 1 values'),
        ("t.csv", 'v\n"[1, 2]"\n"[1, x]"\n', 'line 3, column "v": "x" is not a number'),
        ("t.csv", "[1, 2, 3]\n[4, 5, 6]\n", "quotes"),
        ("t.csv", 'u,v\n"[1, 2]","[3, 4]"\n', r"could be the vectors \(u, v\); choose with --columns"),
        ("t.csv", "a;b\n950;2\n1.250;4\n", 'column 1, the point in "1.250" may mark decimals or thousands'),
        ("t.csv", "a,b,t\n" + "1,2,x\n" * 70 + '1,2,"x\n' + "1,2,x\n" * 9, "line 72 opens a quote"),
        ("t.csv", "a,b\n" + "1,n/a\n" * 1100 + "1,2\n", 'line 2, column "b"'),
        ("t.csv", "a,target\n1.5,0\n2.5,1\n3.5,NA\n", 'line 4, column "target": "NA" marks a missing label'),
        ("t.csv", ("a,t\n" + "1,x\n" * 9000 + "2,é\n").encode("cp1252"), "not UTF-8"),
        ("t.txt", "1.5 2.5 3.5\n" * 30 + "NA 1.0 2.0\n", "line 31, column 1"),
        ("t.jsonl", '{"v": [1, 2]}\n{"v": null}\n', 'line 2, column "v": the cell is empty'),
        ("t.csv", "a,b\n", "no data rows"),
        (
            "t.csv",
            "a,label\n" + "1.5,cat\n" * 9 + "2,Cat\n",
            'line 11, column "label": the label "Cat" looks like "cat"',
        ),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.csv.gz", gzip.compress(CLEAN.encode() * 9, mtime=0)[:-20], "cut off"),
        (
            "t.jsonl",
            '{"v": [1, 2]}\n\n{"v": [1, null]}\n',
            'line 3, column "v": the vector has an empty value',
        ),
        ("t.jsonl", '{"v": [1, 2]}\n{"v": [1,', "line 2, character"),
        ("t.parquet", "PAR1 and no more", "cut off"),
        ("t.xlsx", "PK", "not a readable workbook"),
    ],
)
def test_bad_tables_name_the_file_row_and_column(name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(name, content)
