"""The promise of `save` and `load`."""

import tempfile
from contextlib import suppress
from pathlib import Path

from nearbench.base.errors import Unsupported
from nearbench.index.conformance.subject import K, Subject, expect


def _same_after_loading(subject: Subject) -> None:
    scratch = Path(subject.enter_context(tempfile.TemporaryDirectory()))
    for metric, index in subject.by_metric():
        before = index.search(subject.queries, K).copy()
        with suppress(Unsupported):
            index.save(scratch / "saved")
            loaded = subject.loaded((scratch / "saved").rename(scratch / metric))
            for which, searched in (("loading", loaded), ("saving", index)):
                changed = int((searched.search(subject.queries, K) != before).any(axis=1).sum())
                expect(not changed, f"the same answers after {which} under {metric}", f"{changed} others")


PROMISES = (_same_after_loading,)
