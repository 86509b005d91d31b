"""The code that this process has loaded, on which its measurements depend."""

import sys
import sysconfig
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Inventory:
    packages: list[str] = field(default_factory=list)  # installed ones, by their top module
    files: list[str] = field(default_factory=list)  # the adapter, and all code that is not installed
    variables: list[str] = field(default_factory=list)  # environment variables that the adapter names
    blas: str = ""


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
    return Inventory(sorted(packages), sorted(files), list(variables), _blas_kernels())


def _blas_kernels() -> str:
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kernels = {f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip() for pool in pools}
    return "; ".join(sorted(kernels))
