from typing import TYPE_CHECKING

from nearbench.cli.terminal import show, show_table

if TYPE_CHECKING:
    from nearbench.index.signature import Traits
    from nearbench.worker.describe import Description


def list_everything() -> None:
    """Show the datasets, and the indexes with their parameters and metrics."""
    from nearbench.data.builtin import BUILT_IN
    from nearbench.data.download import DOWNLOADS
    from nearbench.data.readers.formats import FORMAT_OF, PACKINGS
    from nearbench.index.registry import installed
    from nearbench.running.catalog import Edition, describe

    show("Datasets", bold=True)
    show_table(["name", "contents"], BUILT_IN.items(), text_columns=2)
    show()
    show(f"Downloaded on first use: {', '.join(DOWNLOADS)}")
    show()
    show(f"Files: {' '.join(FORMAT_OF)}, also in {' '.join(PACKINGS)}")
    show("Folders: of Parquet, Arrow or .npy shards, or of MNIST's four files")
    show()
    show("Indexes (truncate, pca, binary, rerank and overfetch wrap any of them)", bold=True)
    rows = []
    for edition, description in describe({Edition(name): [] for name in sorted(installed())}).items():
        first, *others = _lines(description)
        rows.append([edition.name, first])
        rows += [["", line] for line in others]
    show_table(["name", "what it is and takes"], rows, text_columns=2)


def _updates(traits: Traits) -> str:
    own = [name for name, has in (("insert", traits.inserts), ("delete", traits.deletes)) if has]
    return f"by its own {' and '.join(own)}" if own else "by building again"


def _lines(description: Description) -> list[str]:
    if description.trouble:
        return [description.trouble.error]
    if description.mistake:
        return [description.mistake.message]
    lines = [description.summary]
    for role, defaults in (("build", description.build), ("search", description.search)):
        if defaults:
            lines.append(f"{role}: {', '.join(f'{name}={default}' for name, default in defaults.items())}")
    for name, metrics in (("metrics", description.traits.metrics), ("sparse", description.traits.sparse_metrics)):
        if metrics:
            lines.append(f"{name}: {', '.join(metrics)}")
    lines.append(f"filters: {'by its own search' if description.traits.filters else 'by overfetch'}")
    lines.append(f"updates: {_updates(description.traits)}")
    lines.append("it can be saved" if description.traits.saves else "it cannot be saved")
    if description.traits.has_clients:
        lines.append("load: each client searches through a client of its own")
    if description.traits.served:
        lines.append("a database, which runs only when it is named")
    if description.traits.requires:
        lines.append(f"runs only when it is named, in an environment with {' '.join(description.traits.requires)}")
    return lines
