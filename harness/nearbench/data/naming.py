"""What a source calls its rows and queries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearbench.base.arrays import Array

USUAL_ID_COLUMNS = ("_id", "id")


@dataclass(frozen=True)
class SourceIds:
    values: Array  # UTF-8 bytes from a column, or else row numbers in the source
    column: str | None

    @classmethod
    def of(cls, attributes: Any, row_ids: Array, wanted: str | None) -> SourceIds:
        """From the column that is `wanted`, or else a usual one."""
        names = column_names(attributes)
        column = next((name for name in (wanted, *USUAL_ID_COLUMNS) if name in names), None)
        if column is None:
            return cls(row_ids, None)
        cells = attributes.iloc[:, names.index(column)].tolist()
        return cls(np.array([str(cell).strip().encode(errors="replace") for cell in cells], bytes), column)

    @property
    def origin(self) -> str:
        return f'the column "{self.column}"' if self.column else "row numbers from 0"

    def take(self, places: Array) -> SourceIds:
        return SourceIds(self.values[places], self.column)

    def texts(self, places: Array | slice = slice(None)) -> list[str]:
        return [value.decode() if self.column else str(value) for value in self.values[places].tolist()]


@dataclass(frozen=True)
class Names:
    """By the numbers that a workload's truth and answers use."""

    rows: SourceIds
    queries: SourceIds


def column_names(attributes: Any) -> list[str]:
    return [] if attributes is None else list(map(str, attributes.columns))
