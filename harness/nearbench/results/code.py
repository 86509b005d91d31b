"""The Python that makes a measured point, from the reader's `vectors` and `queries`."""

from nearbench.index.helpers import keywords
from nearbench.index.protocol import Settings
from nearbench.results.outcome import KERNEL_VARIABLE
from nearbench.results.result import Measured
from nearbench.workloads.search import Search

_ROW_NUMBERS = "  # row numbers of vectors, from 0"


def _further_arguments(settings: Settings) -> str:
    return f", {keywords(settings)}" if settings else ""


def _blas_lines(result: Measured) -> list[str]:
    if not result.software.blas_kernel:
        return []
    return [
        "import os",
        "# It was measured so. Without this line, its BLAS picks a far slower kernel for this CPU.",
        f"os.environ[{KERNEL_VARIABLE!r}] = {result.software.blas_kernel!r}",
    ]


def nearbench_code(result: Measured, index: str, loading: list[str]) -> str:
    """`index` is its name for the reader, and `loading` any lines that make the names which it uses."""
    point = result.point
    calls = result.workload.calls(point.k, result.answers)
    scaling = {} if point.scaling == "none" else {"scaling": point.scaling}
    lines = [
        *_blas_lines(result),
        "import nearbench",
        *loading,
        f"index = nearbench.create({index!r}{_further_arguments(point.settings)})",
        *calls.before_build,
        f"index.build(vectors, {point.metric!r}, threads={point.threads}{_further_arguments(scaling)})",
        *calls.after_build,
        f"ids = {calls.search}{_ROW_NUMBERS}",
    ]
    return "\n".join(lines)


def library_code(result: Measured) -> str:
    """In the library's own calls. It is empty where nearbench did part of the work, or the adapter gives none."""
    recipe = result.build.recipe
    if not recipe or result.workload != Search():
        return ""
    settings = {name: value for name, value in result.point.settings.items() if name in recipe.search_names}
    lines = [
        *_blas_lines(result),
        "# vectors and queries are C-ordered float32 arrays.",
        f"{recipe.code.strip()}\n",
        f"ids = search(queries, {result.point.k}{_further_arguments(settings)}){_ROW_NUMBERS}",
    ]
    return "\n".join(lines)


def code_for(result: Measured) -> str:
    return library_code(result) or nearbench_code(result, result.point.index, [])
