"""`nearbench report`: the reports of stored runs and studies, made again or merged."""

import os
from collections.abc import Sequence
from pathlib import Path

from nearbench.base.errors import InputError
from nearbench.report.comparison import comparison_blocks
from nearbench.report.document import to_html, write_document
from nearbench.report.publish import REPORT, Publisher
from nearbench.report.study import study_blocks
from nearbench.results.scores import score_manifest
from nearbench.results.store import open_folder
from nearbench.results.study import Study


def write_report(
    folders: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
) -> Path:
    """Rebuild or merge the reports of stored runs and studies, as .html or .md. Return the file's path."""
    given = [Path(folders)] if isinstance(folders, str | os.PathLike) else [Path(folder) for folder in folders]
    given = list({folder.resolve(): folder for folder in given}.values())
    if not given:
        raise InputError("a report needs at least one output folder")
    opened = [open_folder(folder) for folder in given]
    runs = []
    studies = []
    for folder, shown in zip(given, opened, strict=True):
        if shown.run:
            runs.append(score_manifest(shown.store, shown.run, folder.resolve().name))
        if shown.study and shown.study.study:
            studies.append(shown.store.require(Study, shown.study.study))
    if len({run.name for run in runs}) < len(runs):
        for number, run in enumerate(runs, 1):
            run.name = f"{run.name} {number}"

    blocks = comparison_blocks(runs) if runs else []
    for study in studies:
        blocks += study_blocks(study)
    titles = [run.manifest.title for run in runs] or [study.title for study in studies]
    title = f"nearbench: {' + '.join(dict.fromkeys(titles))}"

    path = Path(output) if output else (given[0] if len(given) == 1 else Path()) / REPORT
    store = opened[0].store
    if len(given) > 1 or path.resolve() != (store.folder / REPORT).resolve():
        write_document(path, title, blocks)
        return path
    manifest = opened[0].run or opened[0].study
    assert manifest
    with store.writing():
        return Publisher(store, manifest).publish(REPORT, to_html(title, blocks))
