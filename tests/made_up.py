"""Measured points with figures set by hand."""

import numpy as np

from nearbench.base.intervals import Estimate
from nearbench.results.outcome import Machine, Software, Turn
from nearbench.results.point import PointId
from nearbench.results.result import BuildCosts, Measured, Speed, Timing
from nearbench.worker.job import Build
from nearbench.workloads.search import Search
from nearbench.workloads.workload import Answers


def figures(recall, cost, index_bytes=10**7, build_s=0.0, index="x", spread=1.0):
    """`cost` is the seconds for each query, give or take a factor of `spread`."""
    seconds = Estimate(cost, cost / spread, cost * spread)
    build = Build(build_s, index_bytes, index_bytes, "server", exact=False)
    return Measured(
        point=PointId("data", "none", "euclidean", 10, 1, index, "{}"),
        data="rows",
        workload_data="",
        build_key=index,
        status="ok",
        error=None,
        log=None,
        machine=Machine("m", "cpu", 1, 1, "system"),
        software=Software(),
        workload=Search(),
        build=build,
        costs=BuildCosts.of(build),
        timings=[Timing(Turn(), 1 / cost, 1 / cost, cost, cost, cost)],
        builds=[build],
        answers=Answers(Estimate.certain(recall), 100, 100, recall, recall, 0, 1, 0, np.full(100, recall)),
        speed=Speed(seconds.dividing(1), seconds.dividing(1), seconds, seconds, seconds, 100, 1, 1, False),
    )
