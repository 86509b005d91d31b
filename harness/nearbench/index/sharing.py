"""For a library that takes a search parameter only as a setting of the whole index."""

import time
from collections import deque
from collections.abc import Callable
from threading import Lock
from typing import Any

_UNSET = object()


class SharedSetting:
    """Searches that want the same value run side by side. One that wants another waits until they end.

    with self.effort.at(ef_search, self.index.set_ef):
        return self.index.knn_query(queries, k)
    """

    def __init__(self) -> None:
        self._gate = Lock()
        self._searches: deque[None] = deque()  # its ends need no lock
        self._value: Any = _UNSET

    def at(self, value: Any, apply: Callable[[Any], object]) -> "SharedSetting":
        """For a `with` block. `apply` is called only when the value changes."""
        with self._gate:
            if value != self._value:
                while self._searches:
                    time.sleep(1e-4)
                self._value = _UNSET
                apply(value)
                self._value = value
            self._searches.append(None)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._searches.pop()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SharedSetting, ()
