"""`load_index`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearbench.base.errors import InputError
from nearbench.base.secrets import HIDDEN, secrets_in
from nearbench.base.threads import thread_count
from nearbench.index.facade import CheckedIndex
from nearbench.index.folder import check_files, read_description
from nearbench.index.registry import adapter_file
from nearbench.index.settings import REQUIRES
from nearbench.running.placing import create

if TYPE_CHECKING:
    from nearbench.running.hosted import HostedIndex


def load_index(
    folder: str | os.PathLike[str],
    /,
    threads: int | None = None,
    *,
    index: str | type | None = None,
    verify: bool = False,
    **params: Any,
) -> "CheckedIndex | HostedIndex":  # noqa: UP037 (as in `create`)
    """The index that `save` or `nearbench build` wrote, ready to search.

    `index` gives the adapter, if it has moved. `verify` checks every byte of the files that are mapped, and not
    only a sample. `params` supply any secrets and `requires`. Neither is saved, so a folder can install nothing.
    """
    path = Path(folder).expanduser()
    saved = read_description(path)
    check_files(path, saved, verify)
    file = adapter_file(saved.index)
    if file and not index and file.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{path} names code inside itself; if you trust {file.name}, pass it as index=")
    secret = [name for name, value in saved.params.items() if HIDDEN in secrets_in(value, name)]
    if strangers := params.keys() - {*secret, REQUIRES}:
        raise InputError(f"{min(strangers)} is not a secret of the saved index; give search parameters to search")
    if missing := [name for name in secret if name not in params]:
        raise InputError(f"{missing[0]} is a secret, so it was not saved; pass it to load_index")
    loaded = create(index or saved.index, **saved.params | params)
    loaded.load(path, thread_count(threads))
    return loaded
