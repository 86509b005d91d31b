"""Homing in on the fastest `pca` of a build whose knob is `rerank`.

The search costs in proportion to the dimension. Re-ranking costs in proportion to its rows, and the
surplus of those over k falls as some power of the dimension. One build shows both costs, and so
points to the dimension at which their sum is least. A second build shows the power.
"""

import math
from dataclasses import dataclass, replace

from nearbench.index.settings import RERANK
from nearbench.tuning.candidates import Candidate

# Dimensions closer than this ratio are about equally fast.
_SAME = 1.15
# Pixels measure about 1.5, and text embeddings about 5.
_LEAST_POWER = 1.5
_FIRST_POWER = 4
_MOST_POWER = 6


@dataclass
class _Tried:
    pca: int
    surplus: float
    reached: bool
    better: int


def _with(candidate: Candidate, pca: int) -> Candidate:
    return replace(candidate, pca=pca)


class Dimensions:
    def __init__(self, columns: int, k: int) -> None:
        self._columns = columns
        self._k = k
        self.tried: dict[str | None, list[_Tried]] = {}

    @staticmethod
    def series(candidate: Candidate) -> str | None:
        """The same for builds that differ only in `pca`; None where `rerank` says nothing about it."""
        return _with(candidate, 0).key if candidate.pca and candidate.knob == RERANK else None

    def following(self, candidate: Candidate, rerank: int, reached: bool, rerank_share: float) -> Candidate | None:
        """The build to try after one that stopped at `rerank`, and spent that share of its time there."""
        pca = candidate.pca
        earlier = self.tried.setdefault(self.series(candidate), [])
        # One that stopped short of the goal needs more rows than it last tried.
        surplus = max(rerank * (1 if reached else 2) - self._k, 0.5)
        power = float(_FIRST_POWER)
        if reached and earlier and (last := earlier[-1]).reached and last.pca != pca:
            power = min(max(math.log(last.surplus / surplus) / math.log(pca / last.pca), _LEAST_POWER), _MOST_POWER)
        rerank_share = min(max(rerank_share, 0.05), 0.9)
        ratio = (power * rerank_share * surplus / rerank / (1 - rerank_share)) ** (1 / (power + 1))
        better = max(8, 8 * round(pca * ratio / 8))
        earlier.append(_Tried(pca, surplus, reached, better))
        following = _with(candidate, better)
        return following if better * _SAME < self._columns and not self.ruled_out(following) else None

    def ruled_out(self, candidate: Candidate) -> str | None:
        for tried in self.tried.get(self.series(candidate), ()):
            pca = candidate.pca
            if tried.pca / _SAME <= pca <= tried.pca * _SAME:
                return f"dropped: it would be about as fast as pca={tried.pca}"
            if tried.better * _SAME < tried.pca < pca or pca < tried.pca < tried.better / _SAME:
                return f"dropped: pca={tried.pca} shows that the best dimension lies the other way"
        return None
