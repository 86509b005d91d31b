"""The grammar of `where`, against plain Python on each row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import cli, fake, words
from filtered import HOSTILE, shop
from nearbench.data.load import load_dataset
from nearbench.data.problem import Problem, Source
from nearbench.running.experiment import DatasetSpec
from nearbench.workloads.filter import Filter

# In the oracles, an empty cell is None.
CASES = {
    "section == 'games'": lambda row, query: row.section == "games",
    '"net" != section': lambda row, query: row.section not in (None, "net"),
    f"section == {HOSTILE!r}": lambda row, query: row.section == HOSTILE,
    "section >= 'net'": lambda row, query: row.section is not None and row.section >= "net",
    "section in ['net', 'two words', 'none']": lambda row, query: row.section in ("net", "two words"),
    "size_kb<100": lambda row, query: row.size_kb is not None and row.size_kb < 100,
    "size_kb != 7": lambda row, query: row.size_kb not in (None, 7),
    "9.5 < `Size kB` <= 1e2": lambda row, query: row.size_kb is not None and 10 <= row.size_kb <= 100,
    "size_kb in (3, 4, 5, 199,)": lambda row, query: row.size_kb in (3, 4, 5, 199),
    "price <= 0.3": lambda row, query: row.price is not None and row.price <= 0.3,
    "day > '2026-02-10'": lambda row, query: row.day > pd.Timestamp("2026-02-10"),
    "(free == True) AND ('red' in tags)": lambda row, query: row.free and "red" in row.tags,
    f"{HOSTILE!r} in tags and price > -1": lambda row, query: HOSTILE in row.tags and row.price is not None,
    "section == query.section": lambda row, query: query.section is not None and row.section == query.section,
    "size_kb > query.size_kb": lambda row, query: (
        None not in (row.size_kb, query.size_kb) and row.size_kb > query.size_kb
    ),
    "day <= query.day and free != query.free": lambda row, query: row.day <= query.day and row.free != query.free,
    "query.tags in tags": lambda row, query: query.tags and set(query.tags) <= set(row.tags),
    "section in query.tags": lambda row, query: row.section in query.tags,
}


def as_text(frame):
    return frame.assign(embedding=frame.embedding.map(np.ndarray.tolist))


SAVERS = {
    "a.parquet": lambda frame, path: frame.astype({"price": "float32", "section": "category"}).to_parquet(path),
    "a.csv": lambda frame, path: as_text(frame).to_csv(path, index=False),
    "european.csv": lambda frame, path: as_text(frame).to_csv(path, index=False, sep=";", decimal=","),
    "a.jsonl": lambda frame, path: as_text(frame.astype({"day": str})).to_json(path, orient="records", lines=True),
    "marked.csv": lambda frame, path: as_text(frame.fillna({"section": ""})).to_csv(path, index=False, na_rep="NA"),
}


def passing_by_query(source, where, **keys):
    workload = Filter(where)
    data = DatasetSpec(source=source, holdout=25, **keys).load(0, tested=workload.tested_columns)
    problem = Problem(Source(data, None, 0), "none", "euclidean")
    filters = workload._chosen(problem).filters
    found = {int(query): [] for query in data.query_row_ids}
    for query, number in zip(filters.asked, filters.filter_of, strict=True):
        found[data.query_row_ids[problem.source.order[query]]] = data.row_ids[filters.ids_of(number)].tolist()
    return found


@pytest.mark.parametrize("file", [*SAVERS, "beside.parquet", "beside.csv"])
def test_the_rows_that_pass_are_those_of_plain_python(file):
    frame = shop(200)
    keys = {}
    if file in SAVERS:
        SAVERS[file](frame, file)
    else:
        columns = frame.drop(columns="embedding")
        columns.to_csv(file, index=False) if file.endswith("csv") else columns.to_parquet(file)
        keys = {"attributes": file}
    source = np.stack(frame.embedding) if keys else file
    rows = list(frame.astype(object).where(frame.notna(), None).itertuples())
    for where, passes in CASES.items():
        found = passing_by_query(source, where, **keys)
        base = [row for row in rows if row.Index not in found]
        assert found == {query: [row.Index for row in base if passes(row, rows[query])] for query in found}, where


def test_long_whole_numbers_and_padded_codes_keep_their_identity():
    frame = pd.DataFrame({"owner": [2**60, 2**60 + 1] * 20, "zip": ["01", "1"] * 20})
    data = load_dataset(np.arange(40.0)[:, None], attributes=frame, holdout=0)
    assert nearbench.rows_where(data, f"owner == {2**60 + 1}").tolist() == list(range(1, 40, 2))
    assert nearbench.rows_where(data, "zip == '01'").tolist() == list(range(0, 40, 2))
    for query, rows in passing_by_query(data.vectors, "zip == query.zip", attributes=frame).items():
        assert rows and {row % 2 for row in rows} == {query % 2}


@pytest.mark.parametrize("written", ["caf\u00e9", "cafe\u0301"])
def test_an_accent_matches_however_it_is_saved(written):
    frame = pd.DataFrame({"place": ["caf\u00e9", "cafe\u0301", "cafe", None], "tags": [["cafe\u0301"], [], [], []]})
    data = load_dataset(np.eye(4), attributes=frame, holdout=0)
    assert nearbench.rows_where(data, f"place == '{written}'").tolist() == [0, 1]
    assert nearbench.rows_where(data, f"'{written}' in tags").tolist() == [0]


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y"])
def test_dates_that_text_would_misorder_are_refused(form):
    days = pd.date_range("2026-01-20", periods=30)
    frame = pd.DataFrame({"day": days.strftime(form), "iso": days.strftime("%Y-%m-%d")})
    data = load_dataset(np.eye(30), attributes=frame, holdout=0)
    assert nearbench.rows_where(data, f"day == '{frame.day[3]}'").tolist() == [3]
    assert nearbench.rows_where(data, "iso < '2026-01-22'").tolist() == [0, 1]
    for where in ("day < '2026-02-03'", "day != '2026-02-03'", f"iso < '{frame.day[3]}'"):
        with pytest.raises(ValueError, match="write dates as 2026-01-31"):
            nearbench.rows_where(data, where)
    with pytest.raises(ValueError, match="write dates as 2026-01-31"):
        passing_by_query(data.vectors, "day < query.day", attributes=frame)


def test_a_time_with_no_zone_is_in_the_columns():
    times = pd.date_range("2026-01-01", periods=4, freq="h", tz="Asia/Tokyo")
    data = load_dataset(np.eye(4), attributes=pd.DataFrame({"at": times}), holdout=0)
    assert nearbench.rows_where(data, "at >= '2026-01-01 02:00'").tolist() == [2, 3]
    assert nearbench.rows_where(data, "at == '2025-12-31T16:00Z'").tolist() == [1]


@pytest.mark.parametrize(("columns", "width"), [(None, 2), (["x", "y", "age"], 3)])
def test_a_tested_column_is_a_coordinate_only_if_it_is_listed(columns, width):
    frame = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["x", "y", "age"])
    frame[:50].to_csv("base.csv", index=False)
    frame[50:].to_csv("asked.csv", index=False)
    flags = ["--columns", ",".join(columns)] if columns else []
    done = cli("run", "base.csv", "--queries", "asked.csv", "--where", "age < query.age", "--index", "linear", *flags)
    assert done.returncode == 0 and f"of {width} dimensions" in words(done.stderr)


@pytest.mark.parametrize("where", ["label == 'setosa'", "species == 'setosa'"])
def test_the_label_can_be_tested(where):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2))).assign(species=["setosa", "other", "other"] * 10)
    assert nearbench.rows_where(load_dataset(frame, label="species", holdout=0), where).tolist() == list(
        range(0, 30, 3)
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "sectoin == 'a'"], 'no column "sectoin"; filters can test section,'),
        (["--where", "section == query.nope"], 'the queries have no column "nope"'),
        (["--where", "section < 5"], '"section" holds text, such as'),
        (["--where", "size_kb == 'big'"], '"size_kb" holds numbers, such as'),
        (["--where", "day < 'soon'"], "holds times, and 'soon' is not one"),
        (["--where", "tags == 'red'"], "holds lists; test it as in 'value' in tags"),
        (["--where", "'a' in section"], "holds text and not lists"),
        (["--where", "section == 'gmaes'"], "no row passes the filter \"section == 'gmaes'\"; section holds"),
        (["--where", "size_kb > 500"], "size_kb goes from"),
        (["--where", "section == games"], "text needs quotes around it"),
        (["--where", "size_kb == null"], "an empty cell passes no test"),
        (["--where", "size_kb = 3"], "write == to test for equality"),
        (["--where", "section > 2026-01-31"], "the date 2026-01-31, which needs quotes"),
        (["--where", "[] in tags"], "`[values] in column`"),
        (["--where", "section = 'games'"], "A filter is tests joined by `and`"),
        (["--where", "size_kb < 5 or free == true"], 'has "or" in place of `and`'),
        (["--where", "section not in ['a']"], 'has "not" in place of a comparison'),
        (["--where", "size_kb + 1 < 5"], "cannot be read from"),
        (["--where", "open('ran', 'w') == 1"], "in place of a comparison"),
        (["--where", "(" * 5000], "ends without a column or a value"),
        (["--where", ""], "ends without a column or a value"),
        (["--where", "1 < 2"], "names no column"),
        (["--keep", "0"], "keep should be a share above 0"),
        (["--keep", "10"], "keep should be a share above 0"),
        (["--keep", "0.0001"], "no row passes keep = 0.0001"),
        (["--keep", "0.1", "--relation", "close"], "one of random, near, far"),
        (["--relation", "far"], "relation goes with keep"),
        (["--keep", "0.1", "--attributes", "few.csv"], "few.csv has 2 rows, but shop has 100 rows"),
    ],
)
def test_a_mistake_is_refused_before_any_work(flags, message):
    shop(100).to_parquet("shop.parquet")
    Path("few.csv").write_text("a,b\n1,2\n3,4\n")
    done = cli("run", "shop.parquet", "--index", fake("Logged")["name"], *flags)
    assert done.returncode == 2 and message in words(done.stderr)
    assert not Path("builds.txt").exists() and not Path("ran").exists()


def test_a_list_of_values_must_all_be_held():
    tags = pd.DataFrame({"tags": [["a", "b"], ["a"], ["b", "c", "a"], [], None]})
    data = nearbench.load_dataset(np.eye(5), attributes=tags, holdout=0)
    assert nearbench.rows_where(data, "['a', 'b'] in tags").tolist() == [0, 2]


@pytest.mark.parametrize("small_ids", [0, 5000])
@pytest.mark.parametrize("owner", [2**63 + 2, 2**64 - 1, 2**100])
def test_long_ids_in_a_text_file_stay_apart(tmp_path, small_ids, owner):
    owners = [number % 7 for number in range(small_ids)] + [owner - 1, owner] * 3
    path = tmp_path / "rows.csv"
    path.write_text("owner,x,y\n" + "".join(f"{each},{row}.5,0.25\n" for row, each in enumerate(owners)))
    data = nearbench.load_dataset(path, columns=["x", "y"], holdout=0)
    expected = [row for row, each in enumerate(owners) if each == owner]
    assert nearbench.rows_where(data, f"owner == '{owner}'").tolist() == expected
    if owner < 2**64:
        for where in (f"owner == {owner}", f"owner in [{owner}]", f"owner > {owner - 1}"):
            assert nearbench.rows_where(data, where).tolist() == expected
    else:
        with pytest.raises(nearbench.InputError, match="holds text"):
            nearbench.rows_where(data, f"owner == {owner}")
