"""Datasets that need no network."""

import re
from importlib.metadata import version
from pathlib import Path

import numpy as np

from nearbench.base.arrays import row_blocks
from nearbench.base.cache import cached
from nearbench.base.record import pack_arrays, unpack_arrays
from nearbench.data.dataset import Dataset
from nearbench.data.readers.binary import from_arrays, read_mnist_folder
from nearbench.data.readers.files import check_fits_memory
from nearbench.data.split import default_holdout

BUILT_IN = {
    "iris": "150 flowers, 4 measurements, 3 species",
    "wine": "178 wines, 13 measurements in mixed units, 3 cultivars",
    "breast-cancer": "569 tumours, 30 measurements, 2 classes",
    "diabetes": "442 patients, 10 measurements, a continuous target",
    "digits": "1,797 images of 8 x 8 pixels, 10 classes",
    "mnist": "60,000 + 10,000 images of 28 x 28 pixels, 10 classes",
    "uniform": "seeded points in the unit cube, of any size: uniform:100000x16",
    "clustered": "seeded points around 50 labelled centres, of any size: clustered:100000x16",
}
SYNTHETIC = ("uniform", "clustered")
_SYNTHETIC = re.compile(rf"({'|'.join(SYNTHETIC)})(?:[:-](\d[\d_]*)x(\d+))?")


def is_built_in(name: str) -> bool:
    return name.replace("_", "-") in BUILT_IN or _SYNTHETIC.fullmatch(name) is not None


def load_built_in(name: str, seed: int, holdout: int | None) -> Dataset:
    if synthetic := _SYNTHETIC.fullmatch(name):
        rows = int(synthetic[2] or 10_000)
        columns = int(synthetic[3] or 16)
        shape = rows + (holdout or default_holdout(rows)), columns
        check_fits_memory(Path(name), shape, 4)
        return _generate(synthetic[1], rows, shape, seed)
    if name == "mnist":
        return read_mnist_folder(Path(__file__).parent / "mnist")
    return _bundled(name.replace("-", "_"))


def _generate(kind: str, rows: int, shape: tuple[int, int], seed: int) -> Dataset:
    random = np.random.default_rng(seed)
    if kind == "uniform":
        points = random.random(shape, np.float32)
        return from_arrays(points[:rows], points[rows:])
    points = random.standard_normal(shape, np.float32)
    labels = random.integers(0, 50, shape[0])
    centres = 2 * random.standard_normal((50, shape[1]), np.float32)
    for block in row_blocks(points):
        points[block] += centres[labels[block]]
    return from_arrays(points[:rows], points[rows:], labels[:rows], labels[rows:])


def _bundled(name: str) -> Dataset:
    # Importing scikit-learn takes longer than a whole repeat run, so its arrays are cached.
    arrays = unpack_arrays(cached(f"datasets/{name}-{version('scikit-learn')}.npz", lambda: _from_sklearn(name)))
    return from_arrays(arrays["vectors"], None, arrays["labels"])


def _from_sklearn(name: str) -> bytes:
    from sklearn import datasets

    load = getattr(datasets, f"load_{name}")
    bunch = load(scaled=False) if name == "diabetes" else load()
    names = np.array(bunch.get("target_names", []))
    labels = names[bunch.target] if names.dtype.kind == "U" else bunch.target
    return pack_arrays({"vectors": bunch.get("images", bunch.data), "labels": labels})
