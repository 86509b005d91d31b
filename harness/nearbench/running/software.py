"""A fingerprint of the software behind a measurement, and whether that software is still the same."""

import email
import os
import platform
import re
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from nearbench.base.hashing import digest
from nearbench.base.secrets import for_hashing
from nearbench.results.outcome import Software
from nearbench.running.environments import package_folders, python_version_in
from nearbench.worker.inventory import Inventory

# Variables that change which code any index runs. An adapter names its own in `variables`.
_COMMON_VARIABLES = re.compile(r"OPENBLAS_CORETYPE|MKL_ENABLE_INSTRUCTIONS|NUMBA_CPU_\w+|OMP_WAIT_POLICY")


def _path(environment: str) -> list[str]:
    return package_folders(environment) if environment else sys.path


def _distribution(name: str, environment: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name, path=_path(environment))), None)


@cache
def _stated_version(package_metadata: str) -> str | None:
    """It holds the package's whole README, which is too slow to parse for every worker."""
    return email.message_from_string(package_metadata)["Version"]


def _version(name: str, environment: str) -> str | None:
    if name == "python":
        return python_version_in(environment) if environment else platform.python_version()
    distribution = _distribution(name, environment)
    if not distribution:
        return None
    return _stated_version(distribution.read_text("METADATA") or "") or distribution.version


def _installation(name: str, environment: str) -> str | None:
    """A hash of the package's file list: a rebuild at the same version shows here."""
    distribution = _distribution(name, environment)
    return digest(distribution.read_text("RECORD")) if distribution else None


def _file_digest(file: str) -> str | None:
    return digest(Path(file).read_bytes()) if Path(file).is_file() else None


def _settings(variables: list[str]) -> str:
    names = [name for name in os.environ if name in variables or _COMMON_VARIABLES.fullmatch(name)]
    return digest(for_hashing({name: os.environ[name] for name in names}))


# It reads the file list of every package, so it is done once here for all the workers that share our own.
_our_distributions = cache(metadata.packages_distributions)


def fingerprint(inventory: Inventory) -> Software:
    environment = inventory.environment
    names = {"python", "nearbench", *inventory.distributions}
    if not environment:
        for package in inventory.packages:
            names.update(_our_distributions().get(package, ()))
    return Software(
        versions={name: _version(name, environment) for name in sorted(names)},
        installations={name: _installation(name, environment) for name in sorted(names)},
        files={file: _file_digest(file) for file in inventory.files},
        variables=inventory.variables,
        settings=_settings(inventory.variables),
        blas=inventory.blas,
        environment=environment,
    )


def still_current(fingerprints: list[Software]) -> list[bool]:
    # Each thing is read once, however many fingerprints name it.
    version = cache(_version)
    installation = cache(_installation)
    file_digest = cache(_file_digest)

    def is_current(then: Software) -> bool:
        return (
            all(version(name, then.environment) == value for name, value in then.versions.items())
            and all(installation(name, then.environment) == value for name, value in then.installations.items())
            and all(file_digest(file) == value for file, value in then.files.items())
            and _settings(then.variables) == then.settings
        )

    return [is_current(software) for software in fingerprints]
