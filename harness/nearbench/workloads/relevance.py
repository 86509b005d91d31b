"""nDCG, as trec_eval's `ndcg_cut` has it: the gain is the grade itself, and the discount is log2(rank + 1)."""

import math
from dataclasses import dataclass

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.base.intervals import Estimate, student_t
from nearbench.data.dataset import Judgements


@dataclass(frozen=True)
class Relevance:
    """On the judged queries among those that were answered. Fields are columns of results.csv."""

    ndcg: Estimate
    ndcg_exact: float
    ndcg_diff: Estimate  # from exact search, query by query
    n_judged: int

    @property
    def share(self) -> Estimate:
        """Of exact search's score."""
        return self.ndcg_diff.mapped(lambda gap: 1 + gap / self.ndcg_exact if self.ndcg_exact else 1)


def ndcg(ids: Array, first_query: int, judgements: Judgements) -> Array:
    """For each row of `ids`, which answer the queries from `first_query` on. NaN for a query with no judgement."""
    count, k = ids.shape
    asked = (first_query <= judgements.queries) & (judgements.queries < first_query + count)
    queries = judgements.queries[asked] - first_query
    gains = judgements.grades[asked].clip(0)
    discounts = 1 / np.log2(np.arange(k) + 2)
    ranked = np.where(counted(ids), ids, -2)  # a repeat earns nothing, and -1 is not an unknown document
    found = np.bincount(queries, gains * ((ranked[queries] == judgements.rows[asked, None]) @ discounts), count)
    order = np.lexsort((-gains, queries))
    ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
    best = np.bincount(queries[order], gains[order] * (ranks < k) / np.log2(ranks + 2), count)
    scores = np.divide(found, best, out=np.zeros(count), where=best > 0)
    return np.where(np.bincount(queries, minlength=count) > 0, scores, np.nan)


def _mean(values: Array, least: float) -> Estimate:
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, least, 1)
    half = student_t(len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(mean, max(least, mean - half), min(1, mean + half))


def relevance_of(ids: Array, true_ids: Array, first_query: int, judgements: Judgements) -> Relevance | None:
    scores = ndcg(ids, first_query, judgements)
    is_judged = ~np.isnan(scores)
    if not is_judged.any():
        return None
    exact = ndcg(true_ids, first_query, judgements)[is_judged]
    gaps = scores[is_judged] - exact

    diff = _mean(gaps, -1) if gaps.any() else Estimate.certain(0.0)
    return Relevance(_mean(scores[is_judged], 0), float(exact.mean()), diff, int(is_judged.sum()))
