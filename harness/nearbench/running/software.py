"""A fingerprint of the software behind a measurement, and whether that software is still the same."""

import os
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from nearbench.base.hashing import digest
from nearbench.base.secrets import for_hashing
from nearbench.results.outcome import Software
from nearbench.worker.inventory import Inventory

# Variables that change which code any index runs. An adapter names its own in `variables`.
_COMMON_VARIABLES = re.compile(r"OPENBLAS_CORETYPE|MKL_ENABLE_INSTRUCTIONS|NUMBA_CPU_\w+|OMP_WAIT_POLICY")
_distributions = cache(metadata.packages_distributions)


def _version(name: str) -> str | None:
    try:
        return platform.python_version() if name == "python" else metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _installation(name: str) -> str | None:
    """A hash of the package's file list: a rebuild at the same version shows here."""
    try:
        return digest(metadata.distribution(name).read_text("RECORD"))
    except metadata.PackageNotFoundError:
        return None


def _file_digest(file: str) -> str | None:
    return digest(Path(file).read_bytes()) if Path(file).is_file() else None


def _settings(variables: list[str]) -> str:
    names = [name for name in os.environ if name in variables or _COMMON_VARIABLES.fullmatch(name)]
    return digest(for_hashing({name: os.environ[name] for name in names}))


def fingerprint(inventory: Inventory) -> Software:
    names = {"python", "nearbench"}
    for package in inventory.packages:
        names.update(_distributions().get(package, ()))
    return Software(
        versions={name: _version(name) for name in sorted(names)},
        installations={name: _installation(name) for name in sorted(names)},
        files={file: _file_digest(file) for file in inventory.files},
        variables=inventory.variables,
        settings=_settings(inventory.variables),
        blas=inventory.blas,
    )


def still_current(fingerprints: list[Software]) -> list[bool]:
    # Each thing is read once, however many fingerprints name it.
    version = cache(_version)
    installation = cache(_installation)
    file_digest = cache(_file_digest)

    def is_current(then: Software) -> bool:
        return (
            all(version(name) == value for name, value in then.versions.items())
            and all(installation(name) == value for name, value in then.installations.items())
            and all(file_digest(file) == value for file, value in then.files.items())
            and _settings(then.variables) == then.settings
        )

    return [is_current(software) for software in fingerprints]
