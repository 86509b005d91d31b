"""Making a filter ready for one built index: in the library's own form if it has one, or else for overfetching."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from nearbench.base.errors import Unsupported
from nearbench.index.signature import Traits
from nearbench.index.where import Where


@dataclass(frozen=True, eq=False)
class PreparedFilter:
    where: Where
    is_native: bool  # the adapter's `search_where` takes it
    build: object  # the state of the index that it was made for


def prepare(adapter: Any, traits: Traits, where: Where, may_be_native: bool, build: object) -> PreparedFilter:
    if not len(where.ids):
        return PreparedFilter(where, False, build)
    if may_be_native and traits.filters and (where.tests or not traits.takes_attributes):
        if not traits.prepares_filters:
            _ = where.mask  # made now, so that no search is charged for it
            return PreparedFilter(where, True, build)
        with suppress(Unsupported):
            return PreparedFilter(replace(where, form=adapter.prepare_filter(where)), True, build)
    where.allows(where.ids[:1])  # likewise
    return PreparedFilter(where, False, build)
