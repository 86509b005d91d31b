"""Homing in on the fastest `pca` of a build whose knob is `rerank`.

Few rows to re-rank mean dimensions to spare, and many mean too few. So each build points to the next.
"""

import math
from dataclasses import replace

from nearbench.tuning.candidates import Candidate

# Dimensions closer than this ratio are about equally fast.
_SAME = 1.15


def _with(candidate: Candidate, pca: int) -> Candidate:
    return replace(candidate, built=candidate.built | {"pca": pca})


class Dimensions:
    def __init__(self, columns: int, k: int) -> None:
        self._columns, self._k = columns, k
        self.pointers: dict[str, dict[int, int]] = {}  # for each series: a `pca` tried, and the one it points to

    @staticmethod
    def series(candidate: Candidate) -> str | None:
        """The same for builds that differ only in `pca`; None where `rerank` says nothing about it."""
        return _with(candidate, 0).key if candidate.built.get("pca") and candidate.knob == "rerank" else None

    def following(self, candidate: Candidate, rerank: int) -> Candidate | None:
        """The build to try after one that needed `rerank`, if there is any left."""
        if not (series := self.series(candidate)):
            return None
        # The rows needed beyond k fall about as the fourth power of the dimension, and 5 sqrt(k) of them are fair.
        pca, surplus = candidate.built["pca"], max(rerank - self._k, 0.5) / (5 * math.sqrt(self._k))
        better = self.pointers.setdefault(series, {})[pca] = max(8, 8 * round(pca * surplus**0.25 / 8))
        following = _with(candidate, better)
        return following if better * _SAME < self._columns and not self.ruled_out(following) else None

    def ruled_out(self, candidate: Candidate) -> str | None:
        for tried, better in self.pointers.get(self.series(candidate) or "", {}).items():
            pca = candidate.built["pca"]
            if tried / _SAME <= pca <= tried * _SAME:
                return f"dropped: it would be about as fast as pca={tried}"
            if better * _SAME < tried < pca or pca < tried < better / _SAME:
                return f"dropped: pca={tried} shows that the best dimension lies the other way"
        return None
