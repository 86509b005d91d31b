"""The promise that threads may search at once."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.threads import in_parallel
from nearbench.index.conformance.subject import K, Subject, expect
from nearbench.index.facade import CheckedIndex
from nearbench.index.protocol import Settings

_CLIENTS = 4
_SECONDS = 0.4
_QUERIES = 20


@dataclass(frozen=True)
class _Asking:
    client: CheckedIndex
    params: Settings
    queries: Array
    alone: list[Array]  # each query's answer when nothing else runs


def _answers(client: CheckedIndex, queries: Array, params: Settings) -> list[Array]:
    return [client.search(query[None], K, **params).copy() for query in queries]


def _other_params(subject: Subject, client: CheckedIndex) -> Settings:
    """Settings that give other answers than the defaults, if there are any. They show a setting that is shared."""
    queries = subject.queries[:_QUERIES]
    usual = _answers(client, queries, {})
    for params in subject.unusual_params():
        with suppress(Exception):  # a value that this parameter does not take
            if not np.array_equal(_answers(client, queries, params), usual):
                return params
    return {}


def _ask_for_a_while(asking: _Asking) -> None:
    end = time.perf_counter() + _SECONDS
    for query, alone in cycle(zip(asking.queries, asking.alone, strict=True)):
        try:
            found = asking.client.search(query[None], K, **asking.params)
        except Exception as error:
            raise AssertionError(f"expected searches to work side by side, but got {error!r}") from None
        expect(np.array_equal(found, alone), f"{alone[0].tolist()} as when alone", f"{found[0].tolist()} beside others")
        if time.perf_counter() > end:
            return


def _concurrent_searches(subject: Subject) -> None:
    index = subject.any_built()[1]
    clients = [subject.enter_context(index.client()) for _ in range(_CLIENTS)]
    settings: list[Settings] = [{}, _other_params(subject, clients[0])]
    askings = []
    for number, client in enumerate(clients):
        queries = np.roll(subject.queries[:_QUERIES], 5 * number, axis=0)
        askings.append(_Asking(client, settings[number % 2], queries, _answers(client, queries, settings[number % 2])))
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that threads also meet inside a search that holds the GIL
    try:
        in_parallel(_ask_for_a_while, askings, _CLIENTS)
    finally:
        sys.setswitchinterval(usual_interval)


PROMISES = (_concurrent_searches,)
