"""Cached Python environments, made with uv, for indexes that name the packages that they need.

An environment holds what a worker imports, the index's library, and those packages. nearbench and the
adapter are linked into it, so it always runs today's code and needs none of nearbench's other dependencies.
A requirement named `python` chooses the interpreter, for a library that has no build for the caller's.
"""

import importlib.util
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from nearbench.base.cache import cache_folder
from nearbench.base.errors import Failure, InputError
from nearbench.base.hashing import digest
from nearbench.base.progress import progress
from nearbench.base.secrets import hide_text
from nearbench.index.registry import adapter_file, installed, libraries_of
from nearbench.worker.job import Environment

# All that a worker imports. None of them limits NumPy's version.
_WORKER_PACKAGES = ("numpy", "annotated-types", "lazy-loader", "platformdirs", "psutil", "pydantic>=2", "threadpoolctl")
_KERNEL_PACKAGES = ("numba",)
_PYTHON = "python"
# pyproject.toml holds the code that a worker imports to the same version.
_OLDEST_PYTHON = ">=3.11"
_LINKED = "linked"
_READY = "ready"
_LONGEST_CAUSE = 700


def _parsed(requirement: str) -> Requirement:
    try:
        return Requirement(requirement)
    except InvalidRequirement:
        raise InputError(
            f'requires takes packages as pip names them, such as "faiss-cpu==1.13.0", not {hide_text(requirement)!r}'
        ) from None


def check_requirements(requirements: Iterable[str]) -> None:
    for requirement in requirements:
        _parsed(requirement)


def _pythons_for(requirement: str) -> SpecifierSet | None:
    """The interpreters that it allows, or None if it names a package."""
    wanted = _parsed(requirement)
    if canonicalize_name(wanted.name) != _PYTHON:
        return None
    # People write ==3.12 for any 3.12, and not for 3.12.0 alone.
    return SpecifierSet(re.sub(r"(==\d+\.\d+)(?![\d.])", r"\1.*", str(wanted.specifier)))


def is_met_here(requirement: str) -> bool:
    wanted = _parsed(requirement)
    if wanted.marker and not wanted.marker.evaluate():
        return True
    if (pythons := _pythons_for(requirement)) is not None:
        return pythons.contains(platform.python_version(), prereleases=True)
    try:
        version = metadata.version(wanted.name)
    except metadata.PackageNotFoundError:
        return False
    return not wanted.url and wanted.specifier.contains(version, prereleases=True)


def environment_for(index: str, requires: Iterable[str], declared: Iterable[str] = ()) -> Environment | None:
    """None for the caller's own. A package in `requires` replaces the one of that name that the adapter wants."""
    named = [*declared, *requires]
    if not named:
        return None
    wanted = [*_WORKER_PACKAGES, *libraries_of(index), *declared]
    overridden = {canonicalize_name(_parsed(requirement).name) for requirement in requires}
    kept = [package for package in wanted if canonicalize_name(_parsed(package).name) not in overridden]
    return Environment(index, sorted({*kept, *requires}), named)


def with_kernels(environment: Environment | None) -> Environment | None:
    """Re-ranking runs compiled code in the worker."""
    return environment and replace(environment, packages=sorted({*environment.packages, *_KERNEL_PACKAGES}))


def _own_code(index: str) -> dict[str, str]:
    """By the name of its link, the place of nearbench and of the package that holds the adapter."""
    modules = ["nearbench"]
    if index in installed():
        modules.append(installed()[index].module)
    elif not adapter_file(index):
        modules.append(index.rpartition(":")[0])
    places = []
    for module in modules:
        spec = importlib.util.find_spec(module.partition(".")[0] or "nearbench")
        if spec and spec.submodule_search_locations:
            places.append(next(iter(spec.submodule_search_locations)))
        elif spec and spec.has_location and spec.origin:
            places.append(spec.origin)
    return {Path(place).name: str(Path(place).resolve()) for place in places}


def _own_metadata(index: str) -> dict[str, str]:
    """By their paths, the files from which a worker learns our version and the indexes' names."""
    distributions = [metadata.distribution("nearbench")]
    if index in installed() and (plug_in := installed()[index].dist):
        distributions.append(plug_in)
    return {
        f"{distribution.name.replace('-', '_')}-{distribution.version}.dist-info/{name}": distribution.read_text(name)
        or ""
        for distribution in distributions
        for name in ("METADATA", "entry_points.txt")
    }


def package_folders(folder: str) -> list[str]:
    """Where the packages of the environment in `folder` lie."""
    return [*map(str, Path(folder).glob("lib/python*/site-packages")), str(Path(folder) / _LINKED)]


def python_version_in(folder: str) -> str | None:
    """None if the environment is gone."""
    settings = Path(folder, "pyvenv.cfg")
    if not settings.is_file():
        return None
    return settings.read_text(encoding="utf-8").partition("version_info = ")[2].partition("\n")[0]


def _interpreter(requirements: list[str]) -> str:
    """What to ask uv for: the caller's own if that will do, or else a range of versions."""
    if all(map(is_met_here, requirements)):
        return sys.executable
    allowed = ",".join([_OLDEST_PYTHON, *(str(_pythons_for(requirement)) for requirement in requirements)])
    if SpecifierSet(allowed).is_unsatisfiable():
        raise Failure(f"no Python meets that, for a worker needs python{_OLDEST_PYTHON}")
    return allowed


def python_of(environment: Environment | None) -> str:
    """Its interpreter. The first call installs it, and raises Failure with the cause if that goes wrong."""
    if not environment:
        return sys.executable
    code = _own_code(environment.index)
    texts = _own_metadata(environment.index)
    folder = cache_folder("environments") / digest(environment.packages, sys.base_prefix, sys.version, code, texts)
    python = folder / "bin" / "python"
    with FileLock(folder.with_suffix(".lock")):
        # The interpreter is a link, and breaks when its Python is removed.
        if not ((folder / _READY).exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)  # what a killed install left
            named = hide_text(" ".join(environment.named))
            progress.say(f"installing {named} in an environment of its own; this happens once")
            packages = [package for package in environment.packages if _pythons_for(package) is None]
            pythons = [package for package in environment.packages if package not in packages]
            try:
                _uv("venv", "--no-project", "--python", _interpreter(pythons), str(folder))
                _uv("pip", "install", "--python", str(python), "--", *packages)
            except Failure as cause:
                shutil.rmtree(folder, ignore_errors=True)
                raise Failure(f"could not install {named}: {cause}") from None
            _link(folder, code, texts)
            (folder / _READY).touch()
    return str(python)


def _uv(*arguments: str) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--color", "never", *arguments]
    # Not in the current folder, where uv would follow the settings of the user's project.
    done = subprocess.run(
        command, cwd=cache_folder("environments"), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise Failure(" ".join(hide_text(done.stderr).split())[:_LONGEST_CAUSE])


def _link(folder: Path, code: dict[str, str], texts: dict[str, str]) -> None:
    """The links come last on the path, so a package in `requires` takes the place of a linked one."""
    site, linked = map(Path, package_folders(str(folder)))
    linked.mkdir()
    for name, place in code.items():
        (linked / name).symlink_to(place)
    for name, text in texts.items():
        (linked / name).parent.mkdir(exist_ok=True)
        (linked / name).write_text(text, encoding="utf-8")
    (site / "nearbench.pth").write_text(f"{linked}\n")
