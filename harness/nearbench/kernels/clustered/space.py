"""The space of the points: how many principal axes to keep, and the projection of rows and queries onto them."""

import math
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors, aligned_zeros, row_blocks, spaced_sample, unit_rows
from nearbench.base.axes import one_blas_thread, principal_axes
from nearbench.base.metrics import COSINE, EUCLIDEAN, INNER_PRODUCT
from nearbench.base.threads import in_parallel
from nearbench.kernels import lanes
from nearbench.kernels.clustered.neighbourhoods import Neighbourhoods
from nearbench.kernels.compile import bit_count, helper, inlined, larger
from nearbench.kernels.distance import Rows, fetch_row, load_row
from nearbench.kernels.tile import LANES, NARROW_PANEL_ROWS, TILE_QUERIES, negated_products

DIMENSION_STEP = 16
_SAMPLED_ROWS = 16_384
# Past this many columns, the axes come from fewer rows, so that their cost grows only with the columns.
_WIDE = 4096
_SAMPLED_WIDE_ROWS = 2048
# Sampled rows are pulled in to this many typical lengths, so that outliers do not choose the axes.
_LONGEST_SAMPLED = 16
# For four rows in five, the axes left out may blur a score by this share of the gap between the row's 10th and
# 20th neighbours.
_BLUR = 0.45
_SHARP_ROWS = 0.8
# Neighbours share about half of what the axes leave out, so this much of it counts towards their distance.
_UNSHARED = 0.5
_SURE_SHARE = 0.01
# Values are clipped here, in units of a typical row's length, so that float32 squares stay finite.
FARTHEST = 1e12


class Projector(NamedTuple):
    """A query's point is ((query - shift) * gain) @ axes."""

    reading: int  # the metric with which `load_row` reads a query
    shift: Array
    gain: float
    panels: Array  # the axes, negated, as the rows of float32 panels


class ProjectScratch(NamedTuple):
    values: Array  # one query in float64
    shifted: Array  # (TILE_QUERIES, columns and padding) float32
    visits: Array  # the columns in which any of them is not zero
    sums: Array  # (TILE_QUERIES, NARROW_PANEL_ROWS)


def float_panels(rows: Array) -> Array:
    count, columns = rows.shape
    panels = aligned_zeros((-(-count // NARROW_PANEL_ROWS), columns, NARROW_PANEL_ROWS), np.float32)
    for panel, first in zip(panels, range(0, count, NARROW_PANEL_ROWS), strict=True):
        part = rows[first : first + NARROW_PANEL_ROWS]
        panel[:, : len(part)] = part.T
    return panels


class Space:
    """Fitted to `vectors`. With no `dimensions`, it chooses them."""

    dimensions: int
    _metric: int
    _shift: Array
    _gain: float
    _mean: Array
    _axes: Array

    def __init__(self, vectors: Vectors, metric: int, near: Neighbourhoods, dimensions: int | None) -> None:
        self._metric = metric
        sampled_rows = _SAMPLED_ROWS if vectors.shape[1] <= _WIDE else _SAMPLED_WIDE_ROWS
        sample = self._for_metric(spaced_sample(vectors, sampled_rows))
        # Medians leave sparse columns sparse, and the projection of a query skips zeros.
        few = spaced_sample(sample, 255)
        self._shift = np.sort(few, axis=0)[len(few) // 2]
        lengths = np.linalg.norm(few.astype(np.float64) - self._shift, axis=1)
        self._gain = 1 / float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
        sample = self._scaled(sample)
        sample /= np.sqrt(np.einsum("ij,ij->i", sample, sample))[:, None].clip(_LONGEST_SAMPLED) / _LONGEST_SAMPLED
        self._mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        with one_blas_thread():
            axes = np.ascontiguousarray(principal_axes([sample], self._mean, sample.shape), np.float32)
            wanted = dimensions or 1 + self._axes_needed(vectors, near, axes)
            self.dimensions = math.ceil(min(wanted, 1 + axes.shape[1]) / DIMENSION_STEP) * DIMENSION_STEP
            kept = axes[:, : self.dimensions - 1]
            self._axes = (kept @ _rotation(self.dimensions)[: kept.shape[1]]).astype(np.float32)

    def _axes_needed(self, vectors: Vectors, near: Neighbourhoods, axes: Array) -> int:
        """The fewest that rank most of the sampled rows' neighbours nearly as all the axes do."""
        every = axes.shape[1]
        if near.ids.shape[1] < 2:
            return every
        edges = np.maximum(0, np.arange(-1, every, DIMENSION_STEP))

        def along_axes(rows: Vectors) -> Array:
            return (self._scaled(self._for_metric(rows)) - self._mean) @ axes

        def beyond_each_edge(terms: Array) -> Array:
            return np.add.reduceat(terms, edges, axis=1)[:, ::-1].cumsum(axis=1, dtype=np.float64)[:, ::-1]

        queries = unit_rows(near.rows) @ axes if self._metric == INNER_PRODUCT else along_axes(near.rows)
        blurs = []
        for query, ids in zip(queries, near.ids, strict=True):
            neighbours = along_axes(vectors[ids])
            if self._metric == INNER_PRODUCT:
                left_out = errors = beyond_each_edge(-query * neighbours)
            else:
                left_out = beyond_each_edge(np.square(neighbours - query))
                errors = left_out - _UNSHARED * beyond_each_edge(np.square(neighbours))
            scores = np.sort(left_out[:, 0])
            if gap := scores[-1] - scores[(len(scores) - 1) // 2]:
                blurs.append(errors.std(axis=0) / gap)
        if not blurs:
            return every
        return int(edges[np.quantile(blurs, _SHARP_ROWS, axis=0) <= _BLUR].min(initial=every))

    def _for_metric(self, rows: Vectors) -> Vectors:
        return unit_rows(rows) if self._metric == COSINE else rows

    def _scaled(self, rows: Vectors) -> Vectors:
        with np.errstate(over="ignore", under="ignore"):
            scaled = rows - self._shift
            np.multiply(scaled, self._gain, out=scaled, dtype=np.float64, casting="same_kind")
        return np.clip(scaled, -FARTHEST, FARTHEST, out=scaled)

    def place(self, vectors: Vectors, threads: int) -> tuple[Array, Array]:
        """The rows' points, and the biases that stand in for the axes left out."""
        points = aligned_zeros((len(vectors), self.dimensions), np.float32)
        biases = np.zeros(len(vectors), np.float32)

        def place_block(block: slice) -> None:
            scaled = self._scaled(self._for_metric(vectors[block]))
            np.matmul(scaled, self._axes, out=points[block])
            if self._metric == INNER_PRODUCT:
                return
            scaled -= self._mean
            biases[block] = _UNSHARED * self._left_out(scaled, points[block] - self._mean @ self._axes)
            if self._metric == COSINE:
                # A zero row lies at 1 from a unit query, but must rank as if it lay at √2.
                biases[block][~vectors[block].any(axis=1)] += self._gain**2

        with one_blas_thread():
            in_parallel(place_block, list(row_blocks(vectors)), threads)
        return points, biases

    def _left_out(self, rows: Vectors, points: Array) -> Array:
        """The squared length that the axes miss, for centred rows and their points."""
        whole = np.einsum("ij,ij->i", rows, rows)
        left_out = whole - np.einsum("ij,ij->i", points, points)
        # Where that difference is mostly rounding, the rest of the row is worked out, at the cost of a product.
        is_unsure = left_out < _SURE_SHARE * whole
        rest = rows[is_unsure] - points[is_unsure] @ self._axes.T
        left_out[is_unsure] = np.einsum("ij,ij->i", rest, rest)
        return left_out

    def projector(self) -> Projector:
        panels = float_panels(-self._axes.T)
        if self._metric == INNER_PRODUCT:
            # A query's length changes no answer, so it is made 1.
            return Projector(COSINE, np.zeros(len(self._shift)), 1.0, panels)
        reading = COSINE if self._metric == COSINE else EUCLIDEAN
        return Projector(reading, self._shift.astype(np.float64), self._gain, panels)


def _rotation(dimensions: int) -> Array:
    """Random orthonormal rows that each add up to zero. They spread the variance, so one step suits all columns."""
    columns = np.random.default_rng(0).standard_normal((dimensions, dimensions))
    columns[:, 0] = 1
    return np.linalg.qr(columns).Q[:, 1:].T


def new_project_scratch(columns: int) -> ProjectScratch:
    padded = columns + -columns % LANES
    return ProjectScratch(
        values=aligned_zeros((columns,), np.float64),
        shifted=aligned_zeros((TILE_QUERIES, padded), np.float32),
        visits=np.empty(1 + padded + LANES, np.int32),
        sums=aligned_zeros((TILE_QUERIES, NARROW_PANEL_ROWS), np.float32),
    )


@inlined
def shift_and_scale(values: Array, shift: Array, gain: float, farthest: float, scaled: Array) -> None:
    for column in range(len(values)):
        scaled[column] = -larger(-larger((values[column] - shift[column]) * gain, -farthest), -farthest)


@helper
def project(projector: Projector, queries: Rows, points: Array, scratch: ProjectScratch) -> None:
    values = scratch.values
    shifted = scratch.shifted
    visits = scratch.visits
    panels = projector.panels
    for first in range(0, len(points), TILE_QUERIES):
        members = min(TILE_QUERIES, len(points) - first)
        for member in range(members):
            load_row(queries, first + member, projector.reading, values)
            shift_and_scale(values, projector.shift, projector.gain, FARTHEST, shifted[member])
        count = 0
        for start in range(0, shifted.shape[1], LANES):
            mask = 0
            for member in range(members):
                part = lanes.load(shifted[member], start)
                mask |= lanes.under(lanes.filled(0.0), part) | lanes.under(part, lanes.filled(0.0))
            lanes.store(visits, 1 + count, lanes.packed(lanes.counting() + lanes.filled(start), mask))
            count += bit_count(mask)
        visits[0] = count
        for panel in range(len(panels)):
            negated_products(panels[panel], shifted, members, visits, scratch.sums, panels[panel])
            for coming in range(first + TILE_QUERIES + panel, min(first + 2 * TILE_QUERIES, len(points)), len(panels)):
                fetch_row(queries, coming)
            for member in range(members):
                for start in range(0, min(NARROW_PANEL_ROWS, points.shape[1] - panel * NARROW_PANEL_ROWS), LANES):
                    part = lanes.load(scratch.sums[member], start)
                    lanes.store(points[first + member], panel * NARROW_PANEL_ROWS + start, part)
