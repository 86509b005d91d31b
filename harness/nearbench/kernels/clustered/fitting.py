"""Fitting the clustered scan to its rows."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import METRICS
from nearbench.kernels.clustered.editing import GONE
from nearbench.kernels.clustered.kmeans import Layout, build_cells
from nearbench.kernels.clustered.neighbourhoods import narrow_gap, sample_neighbourhoods
from nearbench.kernels.clustered.originals import Originals, is_too_coarse, keep_originals
from nearbench.kernels.clustered.search import Cells
from nearbench.kernels.clustered.space import Space
from nearbench.kernels.clustered.wear import Wear

# The index may take this share of the float32 rows' bytes before it stops spilling.
_MEMORY_SHARE = 0.68
# Once rows have been inserted, others may follow that reach this much further.
_HEADROOM = 1.25


class Fit(NamedTuple):
    cells: Cells
    space: Space
    layout: Layout
    sizes: Array  # of the cells
    wear: Wear


def fit_cells(
    vectors: Vectors, metric: str, threads: int, dimensions: int | None, earlier: Originals | None = None
) -> Fit:
    """`earlier` is how the rows were kept before a change. If it holds them all, they are not rounded again."""
    if len(vectors) >= 2**31:
        raise Unsupported(f"the clustered scan takes fewer than 2^31 rows, not {len(vectors)}")
    number = METRICS[metric].kernel
    neighbourhoods = sample_neighbourhoods(vectors, metric, threads)
    gap = narrow_gap(neighbourhoods)
    is_rounded = earlier and earlier.matrix.dtype == np.int16 and len(earlier.matrix) == len(vectors)
    if earlier and is_rounded and not is_too_coarse(earlier.row_gain, gap):
        originals = earlier
    else:
        originals = keep_originals(vectors, number, gap, threads, _HEADROOM if earlier else 1)
    space = Space(vectors, number, neighbourhoods, dimensions)
    projector = space.projector()
    spare_bytes = _MEMORY_SHARE * vectors.nbytes - originals.matrix.nbytes - projector.panels.nbytes
    points, biases = space.place(vectors, threads)
    directory, lists, layout = build_cells(number, points, biases, spare_bytes, threads)
    sizes = np.bincount(layout.cells[layout.cells != GONE], minlength=len(lists.centres))
    wear = Wear(len(vectors), sizes, float(biases.mean()))
    return Fit(Cells(number, projector, directory, lists, originals), space, layout, sizes, wear)
