"""Reading what store format 1 wrote, as today's types.

It had one manifest, `run.json`, for the latest `run` or `tune`, and one study, `study/latest.npz`. Each .npz
held its arrays by name, beside JSON in the array `facts`.
"""

import json
from typing import Any

from nearbench.base.arrays import Array
from nearbench.base.record import Damaged, unpack_arrays
from nearbench.data.problem import Targets
from nearbench.index.settings import point_name
from nearbench.results.manifest import Entry, Manifest, Tuning
from nearbench.results.outcome import Machine, Outcome, Software
from nearbench.results.point import PointId
from nearbench.results.study import HeldOut, Mistakes, Study
from nearbench.worker.job import Build, Clocks, Limits, Phase
from nearbench.workloads.truth import Truth

RUN_NUMBER = 1
STUDY_NUMBER = 2
STUDY_FILE = "latest"
_BASELINE = "linear"


def is_format1(content: bytes) -> bool:
    # A zip file starts with its first member's name.
    return b"facts.npy" in content[:64]


def read(kind: type, content: bytes) -> Any:
    arrays = unpack_arrays(content)
    readers = {Outcome: _outcome, Truth: _truth, Study: _study}
    try:
        return readers[kind](json.loads(arrays["facts"].tobytes()), arrays)
    except (KeyError, ValueError) as error:
        raise Damaged(str(error)) from error


def run_manifest(document: dict[str, Any]) -> Manifest:
    tuned = document.get("tuned")
    return Manifest(
        number=RUN_NUMBER,
        command="tune" if tuned else "run",
        title=document["title"],
        started=document["started"],
        experiment=document["experiment"],
        baseline=_BASELINE,
        in_house=[_BASELINE, "kdtree"],
        finished=True,  # it listed only the points that had finished
        notes=document["notes"],
        points=[_entry(point) for point in document["points"]],
        tuning=Tuning(tuned["headline"], tuned["code"], list(map(tuple, tuned["fates"]))) if tuned else None,
    )


def study_manifest() -> Manifest:
    return Manifest(STUDY_NUMBER, "knn", "", "", "", _BASELINE, finished=True, study=STUDY_FILE)


def _entry(point: dict[str, Any]) -> Entry:
    point_id = PointId(**point["identity"])
    # It did not record which parameters made a build, so go by those that surely did.
    texts = {name: value for name, value in point_id.settings.items() if isinstance(value, str)}
    build = f"{point_name(point_id.index, texts)} {point_id.wrappers.pca}"
    if "file" in point:
        return Entry(point_id, point["data"], build, point["truth"], "ok", point["file"])  # the file has the last word
    refusal = _outcome(point["facts"], {})
    return Entry(point_id, point["data"], build, point["truth"], refusal.status, refusal=refusal)


def _outcome(facts: dict[str, Any], arrays: dict[str, Array]) -> Outcome:
    build = None
    phases = []
    if facts["status"] == "ok":
        build = Build(
            facts["build_s"], facts["index_bytes"], facts["peak_bytes"], facts["memory_method"], facts["exact"]
        )
        clocks = Clocks(arrays["single_s"], arrays["batch_s"], arrays["probe_s"], facts["cpu_per_wall"], facts["busy"])
        phase = Phase(facts.get("first_query", 0), arrays["ids"], arrays["single_ids"], clocks)
        phase.distances = arrays["distances"]
        phase.single_distances = arrays["single_distances"]
        phases.append(phase)
    return Outcome(
        status=facts["status"],
        error=facts.get("error"),
        machine=Machine(**facts["machine"]),
        software=Software(**facts.get("software", {}), blas=facts.get("blas") or ""),
        limits=Limits(*facts["limits"]) if "limits" in facts else None,
        build=build,
        phases=phases,
        log=facts.get("log"),
    )


def _truth(facts: dict[str, Any], arrays: dict[str, Array]) -> Truth:
    is_labelled = "targets" in arrays or "query_targets" in arrays
    targets = Targets(arrays["targets"], arrays["query_targets"]) if is_labelled else None
    return Truth(facts["metric"], arrays["ids"], arrays["distances"], targets)


def _study(facts: dict[str, Any], arrays: dict[str, Array]) -> Study:
    mistakes = Mistakes(arrays["mistakes"], arrays["images"], arrays["image_classes"]) if "images" in arrays else None
    return Study(
        title=facts["title"],
        summary=facts["summary"],
        notes=facts["notes"],
        folds=facts["folds"],
        repeats=facts["repeats"],
        index=facts["index"],
        params=facts["params"],
        classes=facts["classes"],
        columns=facts["table"],
        held_out=HeldOut(arrays["predicted"], arrays["actual"], mistakes) if "actual" in arrays else None,
    )
