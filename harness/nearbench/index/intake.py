"""From a caller's rows to those that an index is given. It is fitted on the rows of the build."""

from typing import Any

from nearbench.base.arrays import Array, Vectors, as_float32, as_matrix, is_ready, read_only
from nearbench.base.errors import InputError
from nearbench.base.kinds import as_given, as_kind, as_known_kind, check_same_bits, kind_of, single_bits
from nearbench.base.metrics import Kind
from nearbench.index.helpers import shift_for
from nearbench.index.scaler import Scaler


class Intake:
    metric: str
    kind: Kind
    columns: int
    _single_bits: int
    _scale: Scaler | None
    _shift: Array | None

    def __init__(self, rows: Any, metric: str, unpacked_bits: int = 0) -> None:
        """It changes no values, as suits rows that are prepared already."""
        self.metric = metric
        self.kind = kind_of(rows, metric)
        self.columns = rows.shape[1]
        self._single_bits = unpacked_bits
        self._scale = None
        self._shift = None

    @classmethod
    def fitted(cls, vectors: Any, metric: str, scaling: str) -> tuple["Intake", Vectors]:
        """With the vectors as it prepares them."""
        rows = as_kind(vectors, metric, "vectors")
        intake = cls(rows, metric, single_bits(vectors, metric))
        if intake.kind != "dense":
            if scaling != "none":
                raise InputError("scaling is for dense rows, and not for bits or sparse rows")
            return intake, as_given(rows, "vectors")
        if scaling != "none":
            intake._scale = Scaler(rows, scaling)
            rows = intake._scale(rows)
        intake._shift = shift_for(rows, metric)
        return intake, as_float32(rows, intake._shift, "vectors")

    def checked(self, rows: Any, name: str) -> Any:
        """Rows of the build's kind and width, with their values as they are."""
        checked = as_known_kind(rows, self.kind, self.metric, name, self.columns)
        check_same_bits(self._single_bits, single_bits(rows, self.metric), name)
        return checked

    def __call__(self, rows: Any, name: str = "queries", who: str = "the queries") -> Vectors:
        if self.kind != "dense":
            return as_given(self.checked(rows, name), name)
        if self._shift is None and not self._scale and is_ready(rows, self.columns):
            return read_only(rows)
        matrix = as_matrix(rows, name, self.columns, who=who)
        return as_float32(self._scale(matrix) if self._scale else matrix, self._shift, name)
