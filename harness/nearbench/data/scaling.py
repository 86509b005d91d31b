"""The scalings of a dataset."""

from typing import Literal, get_args

from nearbench.base.arrays import Array
from nearbench.index.scaler import Scaler

type Scaling = Literal["none", "minmax", "zscore"]
SCALINGS: tuple[str, ...] = get_args(Scaling.__value__)


def scaled(vectors: Array, queries: Array, scaling: str) -> tuple[Array, Array]:
    """Both arrays scaled by the columns of `vectors`."""
    if scaling == "none":
        return vectors, queries
    scale = Scaler(vectors, scaling)
    return scale(vectors), scale(queries)
