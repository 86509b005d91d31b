"""Datasets that are downloaded by name, once, into the user's cache."""

import hashlib
import os
from pathlib import Path
from typing import Any

from nearbench.base.cache import cache_folder
from nearbench.base.errors import InputError
from nearbench.base.secrets import hide_text
from nearbench.data.readers.binary import MNIST_FILES

_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
FASHION_MD5 = (
    "8d4fb7e6c68d591d4c3dfef9ec88bf0d", "bef4ecab320f06d8554ea6380940ec79",
    "25c81989df183df01b3e8a0aad5dffbe", "bb300cfdad3c16e7a12a480ee83cd310",
)  # fmt: skip
_ANN_BENCHMARKS = "https://ann-benchmarks.com"
DOWNLOADS = (
    "fashion-mnist", "sift-128-euclidean", "gist-960-euclidean", "glove-25-angular", "glove-50-angular",
    "glove-100-angular", "glove-200-angular", "nytimes-256-angular", "deep-image-96-angular",
)  # fmt: skip


def fetch(name: str) -> Path:
    """The file or folder of a dataset in DOWNLOADS."""
    if name == "fashion-mnist":
        folder = cache_folder(f"datasets/{name}")
        for file, md5 in zip(MNIST_FILES, FASHION_MD5, strict=True):
            _fetch_file(_FASHION, folder / f"{file}.gz", f"md5:{md5}")
        return folder
    return _fetch_file(_ANN_BENCHMARKS, cache_folder("datasets") / f"{name}.hdf5", None)


def _is_whole(path: Path, checksum: str | None) -> bool:
    """ann-benchmarks publishes no checksums, but HDF5 notices a file that is cut short, or an error page."""
    if checksum:
        return f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" == checksum
    import h5py

    try:
        h5py.File(path, "r").close()
    except OSError:
        return False
    return True


def _fetch_file(site: str, path: Path, checksum: str | None) -> Path:
    if path.exists() and _is_whole(path, checksum):
        return path
    path.unlink(missing_ok=True)
    import pooch

    from nearbench.data.transfer import cause_of, transfer

    url = f"{os.environ.get('NEARBENCH_MIRROR', site).rstrip('/')}/{path.name}"

    def download(url: str, target: str, _: Any) -> None:
        transfer(url, Path(target), path.name)
        if checksum is None and not _is_whole(Path(target), None):
            raise ValueError("what came is not a whole HDF5 file")

    pooch.get_logger().setLevel("ERROR")
    try:
        pooch.retrieve(url, checksum, fname=path.name, path=path.parent, downloader=download)
    except (OSError, ValueError) as error:
        message = f"cannot download {url}: {cause_of(error)}. Fetch it elsewhere and save it as {path}"
        raise InputError(hide_text(message)) from None
    return path
