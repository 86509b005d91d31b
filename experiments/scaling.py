"""Two claims about scaling, each over 300 stratified splits at k = 3. Writes two reports in reports/."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import StratifiedShuffleSplit

import nearbench
from nearbench.data.scaling import SCALINGS, scaled
from nearbench.report.blocks import Charts, Heading, Number, Table, Text
from nearbench.report.document import write_document
from nearbench.report.vega import PALETTE, chart

REPORTS = Path(__file__).parent.parent / "reports"
SPLITS = 300


def right_answers(X, y):
    """For each split and scaling, the test rows that are labelled right; and the number of test rows."""
    rows = []
    for train, test in StratifiedShuffleSplit(SPLITS, test_size=0.3, random_state=0).split(X, y):
        pairs = (scaled(X[train], X[test], scaling) for scaling in SCALINGS)
        rows.append(
            [(nearbench.KNNClassifier(3).fit(base, y[train]).predict(held) == y[test]).sum() for base, held in pairs]
        )
    return pd.DataFrame(rows, columns=SCALINGS), len(test)


def spread(name, right, tested):
    shares, counts = right / tested, right.melt(var_name="scaling", value_name="right").value_counts()
    figures = [
        [
            s,
            Number(f"{shares[s].mean():.1%} ± {shares[s].std():.1%}"),
            Number(f"{right[s].min()} to {right[s].max()}"),
        ]
        for s in SCALINGS
    ]
    encoding = {
        "x": {
            "field": "right",
            "type": "quantitative",
            "title": f"Right, of {tested}",
            "scale": {"zero": False},
            "axis": {"tickMinStep": 1},
        },
        "y": {"field": "count", "type": "quantitative", "title": "Splits"},
        "color": {"field": "scaling", "sort": SCALINGS, "scale": {"range": PALETTE[:3]}},
    }
    spec = chart([{"mark": {"type": "line", "point": True}, "encoding": encoding}], 240)
    return [
        Heading(name),
        Table(["Scaling", "Accuracy, mean ± standard deviation", f"Right, of {tested}"], figures),
        Charts({f"The spread over {SPLITS} splits": spec}, counts.reset_index().to_dict("records")),
    ]


def iris():
    right, tested = right_answers(*load_iris(return_X_y=True))
    ordered = ((right["none"] < right["minmax"]) & (right["minmax"] < right["zscore"])).sum()
    gains = [f"{(right[s] - right['none']).mean():+.2f} rows with {s}" for s in SCALINGS[1:]]
    holds = "holds" if ordered > SPLITS / 2 else "does not hold"
    verdict = (
        f"It {holds}: that strict order appears in {ordered} of {SPLITS} "
        f"splits. The mean change is {' and '.join(gains)}."
    )
    claim = "The claim: of 45 test rows of iris, 42 are right unscaled, 43 with min-max and 44 with z-score."
    write_document(
        REPORTS / "iris_scaling.md",
        "Does scaling help on iris?",
        [Text(claim), Text(verdict, "lead"), *spread("Iris", right, tested)],
    )


def people():
    """Made-up people: 150 adults, and 150 children of about ten. Weights overlap more than heights."""
    random, adult = np.random.default_rng(0), np.arange(300) < 150
    metres = np.where(adult, random.normal(1.70, 0.09, 300), random.normal(1.38, 0.09, 300))
    body_mass_index = np.where(adult, 23, 19) * random.lognormal(0, 0.2, 300)
    return np.column_stack([metres, 1000 * body_mass_index * metres**2]), adult


def units():
    blocks, findings = [], []
    for name, data in (
        ("Height in metres and weight in grams", people()),
        ("Wine", load_wine(return_X_y=True)),
    ):
        right, tested = right_answers(*data)
        errors = 1 - right.mean() / tested
        holds = "holds" if errors["none"] > 2 * errors[1:].max() else "does not hold"
        findings.append(f"{name}: it {holds}, with {', '.join(f'{errors[s]:.1%} wrong under {s}' for s in SCALINGS)}.")
        blocks += spread(name, right, tested)
    claim = f"The claim: unscaled units ruin kNN. We take that to mean at least twice the errors. {people.__doc__}"
    write_document(
        REPORTS / "units.md",
        "Do unscaled units ruin kNN?",
        [Text(claim), *(Text(f, "lead") for f in findings), *blocks],
    )


iris()
units()
