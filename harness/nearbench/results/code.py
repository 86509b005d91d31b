"""The Python that makes a measured point, from the reader's `vectors` and `queries`."""

from nearbench.index.helpers import keywords
from nearbench.index.protocol import Settings
from nearbench.results.point import PointId
from nearbench.results.result import Measured

_ROW_NUMBERS = "  # row numbers of vectors, from 0"


def _further_arguments(settings: Settings) -> str:
    return f", {keywords(settings)}" if settings else ""


def building_lines(point: PointId, index: str, vectors: str) -> list[str]:
    """The calls of `create` and `build`. `index` is its name for the reader, and `vectors` their Python."""
    scaling = {} if point.scaling == "none" else {"scaling": point.scaling}
    return [
        f"index = nearbench.create({index!r}{_further_arguments(point.settings)})",
        f"index.build({vectors}, {point.metric!r}, threads={point.threads}{_further_arguments(scaling)})",
    ]


def library_code(result: Measured) -> str:
    """In the library's own calls. It is empty where nearbench did part of the work, or the adapter gives none."""
    recipe = result.build.recipe
    if not recipe or result.point.workload != "search":
        return ""
    settings = {name: value for name, value in result.point.settings.items() if name in recipe.search_names}
    search = f"ids = search(queries, {result.point.k}{_further_arguments(settings)}){_ROW_NUMBERS}"
    return f"# vectors and queries are C-ordered float32 arrays.\n{recipe.code.strip()}\n\n{search}"


def code_for(result: Measured) -> str:
    """For a point of plain search."""
    point = result.point
    search = f"ids = index.search(queries, {point.k}){_ROW_NUMBERS}"
    return library_code(result) or "\n".join(
        ["import nearbench", *building_lines(point, point.index, "vectors"), search]
    )
