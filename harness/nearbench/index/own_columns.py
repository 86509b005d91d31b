"""For a database that filters on columns of its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from nearbench.base.errors import Unsupported
from nearbench.index.columns import Column, Condition
from nearbench.index.where import Where

_Form = TypeVar("_Form")


class OwnColumns:
    """The columns under the keys `c0`, `c1` and so on. With their codes as values, no user's text reaches a query."""

    def __init__(self, columns: dict[str, Column]) -> None:
        self._keys = {name: f"c{number}" for number, name in enumerate(columns)}
        self.by_key = {self._keys[name]: column for name, column in columns.items()}

    def records(self, rows: slice) -> list[Any]:
        """For each row, the cells that are not empty by their keys; None if there are none."""
        records: list[dict[str, Any]] = [{} for _ in range(rows.start, rows.stop)]
        for key, column in self.by_key.items():
            for record, cell in zip(records, column.cells(rows), strict=True):
                if cell is not None:
                    record[key] = cell
        return [record or None for record in records]

    def translate(self, where: Where, translate_one: Callable[[str, Column, Condition], _Form]) -> list[_Form]:
        """Call `translate_one` with the key and the column of each test."""
        if missing := [test.column for test in where.tests if test.column not in self._keys]:
            raise Unsupported(f'the index was built without the column "{missing[0]}"')
        keys = [self._keys[test.column] for test in where.tests]
        return [translate_one(key, self.by_key[key], test) for key, test in zip(keys, where.tests, strict=True)]
