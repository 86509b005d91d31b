"""The promises of the Index protocol, each checked on small seeded data. Built-in adapters get no excuses.

In your own tests:

    @pytest.mark.parametrize("promise", nearbench.CHECKS)
    def test_my_index(promise):
        nearbench.check(MyIndex, promise)
"""

from collections.abc import Callable
from typing import Any

from nearbench.base.errors import InputError
from nearbench.base.metrics import DENSE_METRICS
from nearbench.index.conformance import changing, filtering, other_kinds, saving, searching, sharing
from nearbench.index.conformance.subject import Subject
from nearbench.index.signature import Traits

_PROMISES: dict[str, Callable[[Subject], None]] = {
    promise.__name__[1:]: promise
    for promise in (
        *searching.PROMISES,
        *sharing.PROMISES,
        *filtering.PROMISES,
        *changing.PROMISES,
        *saving.PROMISES,
        *other_kinds.PROMISES,
    )
}
CHECKS = tuple(_PROMISES)


def applies(promise: str, traits: Traits) -> bool:
    """An adapter makes no promise about a member that it lacks."""
    if _PROMISES[promise] in other_kinds.PROMISES:
        return "hamming" in traits.metrics if promise == "bits" else bool(traits.sparse_metrics)
    if not set(traits.metrics) & set(DENSE_METRICS):
        return False
    if _PROMISES[promise] in filtering.PROMISES:
        return traits.filters
    return {"inserted_rows": traits.inserts, "deleted_rows": traits.deletes, "same_after_loading": traits.saves}.get(
        promise, True
    )


def chosen_promises(promise: str | None) -> tuple[str, ...]:
    if promise is not None and promise not in _PROMISES:
        raise InputError(f"unknown check {promise!r}; choose from {', '.join(CHECKS)}")
    return (promise,) if promise else CHECKS


def check(index: str | type, promise: str | None = None, /, **params: Any) -> None:
    """`nearbench.check`, in this process."""
    for name in chosen_promises(promise):
        with Subject(index, params) as subject:
            if not applies(name, subject.signature.traits):
                continue
            try:
                _PROMISES[name](subject)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None
