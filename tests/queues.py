"""A queue worked out query by query, in place of clients and a clock."""

import heapq
import math

import numpy as np

from nearbench.worker.drivers.clients import Trial
from nearbench.worker.drivers.rates import RateSearch, Tally


def served(due, service_s, clients):
    free = [0.0] * clients
    began = np.empty(len(due))
    for number, (time, length) in enumerate(zip(due.tolist(), service_s.tolist(), strict=True)):
        began[number] = max(time, free[0])
        heapq.heapreplace(free, began[number] + length)
    return Trial(due, began, began + service_s, np.ones(len(due), bool), np.empty((0, 1)), [], 1, False)


def searched(random, clients, limit_s, service, capacity, trials=16, length_s=0.45):
    """The search, and its trials. `service` takes the times at which queries are due."""
    search = RateSearch(capacity)
    made = []
    for number in range(trials):
        rate = search.next_rate()
        due = random.exponential(1 / rate, math.ceil(rate * length_s)).cumsum()
        made.append(served(due, service(due + number * length_s), clients))
        search.add(rate, Tally.of(made[-1], limit_s))
    return search, made
