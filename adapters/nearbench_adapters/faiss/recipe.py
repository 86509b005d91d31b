"""A built index's making, in FAISS's own calls."""

from typing import Any

import faiss

from nearbench_adapters.faiss.parts import knobs_of, named_parts

_METRIC_NAMES = ("METRIC_L2", "METRIC_INNER_PRODUCT", "METRIC_L1", "METRIC_Linf")


def recipe(index: Any, factory: str, ef_construction: int | None, threads: int, is_cosine: bool, shifts: bool) -> str:
    metric = next(name for name in _METRIC_NAMES if getattr(faiss, name) == index.metric_type)
    lines = ["import faiss", "import numpy as np", "", f"faiss.omp_set_num_threads({threads})"]
    preparing = []
    if is_cosine:
        preparing = ["{0} = {0}.copy()", "faiss.normalize_L2({0})"]
    elif shifts:
        lines.append("centre = np.median(vectors, axis=0)  # FAISS loses the order far from the origin")
        preparing = ["{0} = {0} - centre"]
    lines += [line.format("vectors") for line in preparing]
    lines.append(f"index = faiss.index_factory(vectors.shape[1], {factory!r}, faiss.{metric})")
    for name, part in named_parts(index):
        if hasattr(part, "do_polysemous_training"):
            lines.append(f"{name}.do_polysemous_training = False")
        if ef_construction and hasattr(part, "hnsw"):
            lines.append(f"{name}.hnsw.efConstruction = {ef_construction}")
    has_id_map = any(isinstance(part, faiss.IndexIDMap) for _, part in named_parts(index))
    adding = "index.add_with_ids(vectors, np.arange(len(vectors)))" if has_id_map else "index.add(vectors)"
    knobs = knobs_of(index)
    parameters = "".join(f", {name}={knob.default}" for name, knob in knobs.items())
    lines += ["index.train(vectors)", adding, "", f"def search(queries, k{parameters}):"]
    lines += [f"    {line.format('queries')}" for line in preparing]
    lines += [f"    {knob.path}.{knob.attribute} = {name}" for name, knob in knobs.items()]
    return "\n".join([*lines, "    return index.search(queries, k)[1]"])
