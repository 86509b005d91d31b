"""The code that this process has loaded, on which its measurements depend."""

import os
import sys
import sysconfig
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata

# It is set for a worker that has an environment of its own.
OWN_ENVIRONMENT = "NEARBENCH_OWN_ENVIRONMENT"
_distributions = cache(metadata.packages_distributions)


@dataclass(frozen=True)
class Inventory:
    packages: list[str] = field(default_factory=list)  # installed ones, by their top module
    files: list[str] = field(default_factory=list)  # the adapter, and all code that is not installed
    variables: list[str] = field(default_factory=list)  # environment variables that the adapter names
    blas: str = ""
    # For an environment of its own: the folder, and the names under which `packages` were installed there.
    environment: str = ""
    distributions: list[str] = field(default_factory=list)


def take_inventory(adapter_module: str, variables: tuple[str, ...]) -> Inventory:
    paths = sysconfig.get_paths()
    packages = set()
    files = set()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        is_installed = "site-packages" in file or "dist-packages" in file
        is_standard = file.startswith((paths["stdlib"], paths["platstdlib"]))
        if is_installed:
            packages.add(name.partition(".")[0])
        if name == adapter_module or not (is_installed or is_standard):
            files.add(file)
    inventory = Inventory(sorted(packages), sorted(files), list(variables), _blas_kernels())
    if OWN_ENVIRONMENT not in os.environ:
        return inventory
    names = {name for package in packages for name in _distributions().get(package, ())}
    return replace(inventory, environment=sys.prefix, distributions=sorted(names))


def _blas_kernels() -> str:
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kernels = {f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip() for pool in pools}
    return "; ".join(sorted(kernels))
