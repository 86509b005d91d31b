"""Claim: a linear scan of MNIST costs 4,707 s, and a kd-tree is slower still. Writes reports/scan_or_tree.md."""

import time
from pathlib import Path

import numpy as np

import nearbench
from nearbench.base.text import figure
from nearbench.report.blocks import Charts, Heading, Number, Table, Text
from nearbench.report.document import write_document
from nearbench.report.vega import PALETTE, chart, number_axis

ROOT = Path(__file__).parent.parent
ROWS, DIMENSIONS = (10_000, 100_000, 1_000_000), (2, 4, 6, 8, 10, 12, 16, 24, 32)


def measure(source, **options):
    folder = ROOT / "results" / "scan_or_tree" / source.replace(":", "-")
    folder.mkdir(parents=True, exist_ok=True)
    matrix = folder / "matrix.toml"
    matrix.write_text(f'[[dataset]]\nsource = "{source}"\n[[index]]\nname = "linear"\n[[index]]\nname = "kdtree"\n')
    return nearbench.run(matrix, folder, **options).set_index("index")


def naive_scan_s():
    """One NumPy call for each pair of rows, as a first implementation would; scaled up from five queries."""
    data = nearbench.load_dataset("mnist")
    vectors, began = data.vectors.astype(float), time.perf_counter()
    for query in data.queries[:5].astype(float):
        sorted(np.linalg.norm(vector - query) for vector in vectors)
    return (time.perf_counter() - began) * len(data.queries) / 5


def crossover(ratios):
    """Where the tree's lead over the scan falls to 1, between the two dimensions on either side."""
    after = int(np.argmax(np.array(ratios) < 1))
    return float(np.interp(0, -np.log(ratios[after - 1 : after + 1]), DIMENSIONS[after - 1 : after + 1]))


mnist, points, crossings = measure("mnist"), [], []
for rows in ROWS:
    results = [measure(f"uniform:{rows}x{dimensions}", search_time=2) for dimensions in DIMENSIONS]
    for dimensions, result in zip(DIMENSIONS, results, strict=True):
        for index in result.index:
            points.append(
                {"rows": f"{rows:,} rows", "dimensions": dimensions, "index": index, "qps": result.qps[index]}
            )
    leads = [
        [r.qps.kdtree / r.qps.linear for r in results],
        [r.latency_p50_ms.linear / r.latency_p50_ms.kdtree for r in results],
    ]
    crossings.append(
        [
            f"{rows:,}",
            *(Number(f"{crossover(lead):.0f}" if min(lead) < 1 else f"over {DIMENSIONS[-1]}") for lead in leads),
        ]
    )

encoding = {
    "x": number_axis("dimensions", "Dimensions", log=True) | {"axis": {"values": DIMENSIONS}},
    "y": number_axis("qps", "Queries a second, in one batch", log=True),
    "color": {"field": "rows", "sort": None, "scale": {"range": PALETTE[:3]}},
    "strokeDash": {"field": "index", "sort": ["linear", "kdtree"]},
}
seconds = 10_000 / mnist.qps
verdict = (
    "The cost belongs to the implementation: a naive scan takes "
    f"{figure(naive_scan_s())} s here, and nearbench's takes "
    f"{figure(seconds.linear)} s. The kd-tree takes {figure(seconds.kdtree)} s, "
    f"{figure(seconds.kdtree / seconds.linear)} times the scan."
)
blocks = [
    Text("The claim: a linear scan of MNIST's 10,000 queries costs 4,707 s, and a kd-tree is slower still."),
    Text(verdict, "lead"),
    Text(
        f"k = 10 on {mnist.threads.linear} threads of an {mnist.cpu.linear}. The naive "
        "scan makes one NumPy call for each pair of rows, "
        f"and is scaled up from 5 queries; the kd-tree is scaled up from {mnist.n_queries.kdtree:,}."
    ),
    Heading("The crossover"),
    Text("The dimension above which the scan wins, on uniform data."),
    Table(["Rows", "In batches", "One query at a time"], crossings),
    Charts({"Scan against tree": chart([{"mark": "line", "encoding": encoding}])}, points),
]
write_document(ROOT / "reports" / "scan_or_tree.md", "Scan or tree?", blocks)
