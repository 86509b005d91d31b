"""People's judgements of which rows are relevant to each query, from BEIR's and TREC's files."""

import csv
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Judgements
from nearbench.data.naming import SourceIds, column_names
from nearbench.data.readers.files import open_text
from nearbench.data.readers.formats import unpacked

UNKNOWN = -1
_WHOLE = re.compile(r"0*(\d+)(\.0)?")


def _fields(line: str) -> list[str]:
    if "\t" in line:
        return [field.strip() for field in next(csv.reader([line], delimiter="\t"))]
    is_csv = "," in line and len(line.replace(", ", ",").split()) < 3
    return [field.strip() for field in next(csv.reader([line]))] if is_csv else line.split()


def _grade(text: str) -> float | None:
    try:
        return float(text) if np.isfinite(float(text)) else None
    except ValueError:
        return None


def _read(path: Path) -> dict[tuple[str, str], float]:
    """The grade of each query and document. TREC's files have a column between those, which means nothing."""
    grades: dict[tuple[str, str], float] = {}
    with unpacked(path) as file, open_text(file) as text:
        lines = [(number, _fields(line.strip())) for number, line in enumerate(text, 1) if line.strip(" ,\t\r\n")]
    if lines and _grade(lines[0][1][-1]) is None:
        del lines[0]  # a header
    for number, fields in lines:
        grade = _grade(fields[-1])
        if len(fields) not in (3, 4) or len(fields) != len(lines[0][1]) or grade is None:
            raise InputError(
                f"{path}: line {number} should be a query's id, a document's id and a grade, "
                "as in BEIR's files, or have TREC's four columns"
            )
        if grades.setdefault((fields[0], fields[-2]), grade) != grade:
            raise InputError(f"{path}: line {number} judges {fields[-2]} for {fields[0]} again, with another grade")
    if not grades:
        raise InputError(f"{path} has no judgements")
    return grades


class _Keys:
    """The ids of the rows, or of the queries: a column's values, or else their row numbers in the source."""

    def __init__(self, frame: Any, row_ids: Array, column: str | None, what: str) -> None:
        names = column_names(frame)
        if column is not None and column not in names:
            advice = f"they have {listed(names)}" if names else "give a table of ids as attributes or query_attributes"
            raise InputError(f'the {what} have no column "{column}"; {advice}')
        ids = SourceIds.of(frame, row_ids, column)
        self.origin = ids.origin
        texts = ids.texts()
        numbers = {whole[1] for whole in map(_WHOLE.fullmatch, texts) if whole}
        self._are_numbers = len(numbers) == len(set(texts))
        self._places: dict[str, int] = {}
        for place, text in enumerate(texts):
            key = self._key(text)
            if self._places.setdefault(key, place) != place:
                raise InputError(
                    f'two {what} have the id "{key}" in {self.origin}, so judgements cannot tell them apart'
                )

    def _key(self, text: str) -> str:
        """Where all ids are different whole numbers, 7, 007 and 7.0 are the same."""
        whole = _WHOLE.fullmatch(text) if self._are_numbers else None
        return whole[1] if whole else text

    def place_of(self, text: str) -> int:
        return self._places.get(self._key(text), UNKNOWN)

    @property
    def examples(self) -> str:
        return f"{self.origin}, such as {listed(list(self._places)[:3])}"


def read_judgements(source: Any, data: Dataset, id_column: str | None) -> Judgements:
    """It adds a note on them to the dataset."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"qrels must be a file, not {type(source).__name__}")
    if data.is_held_out:
        raise InputError("qrels needs the queries that it judges; give their file as `queries`")
    grades = _read(Path(source).expanduser())
    row_keys = _Keys(data.attributes, data.row_ids, id_column, "rows")
    query_keys = _Keys(data.query_attributes, data.query_row_ids, id_column, "queries")
    queries = np.array([query_keys.place_of(query) for query, _ in grades])
    rows = np.array([row_keys.place_of(document) for _, document in grades])
    is_asked = queries != UNKNOWN
    if not (is_asked & (rows != UNKNOWN)).any():
        query, document = next(iter(grades))
        raise InputError(
            f"none of the {len(grades):,} judgements in {source} matches both a query and a row. Its first is of "
            f'"{query}" and "{document}". The queries\' ids are {query_keys.examples}, and the rows\' are '
            f"{row_keys.examples}. Name their column with `id`"
        )
    judgements = Judgements(queries[is_asked], rows[is_asked], np.array(list(grades.values()))[is_asked])
    data.notes.append(f"{len(np.unique(judgements.queries)):,} queries are judged")
    for count, what in ((int((~is_asked).sum()), "query"), (int((judgements.rows == UNKNOWN).sum()), "document")):
        if count:
            data.notes.append(f"{count:,} of {len(grades):,} judgements name an unknown {what}")
    return judgements
