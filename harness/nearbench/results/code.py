"""The Python that makes a measured point, from the reader's `vectors` and `queries`."""

from nearbench.results.result import Measured

_ROW_NUMBERS = "  # row numbers of vectors, from 0"


def _keywords(result: Measured, names: list[str]) -> str:
    return "".join(f", {name}={value!r}" for name, value in result.point.settings.items() if name in names)


def library_code(result: Measured) -> str:
    """In the library's own calls. It is empty where nearbench did part of the work, or the adapter gives none."""
    recipe = result.build.recipe
    if not recipe or result.point.workload != "search":
        return ""
    search = f"ids = search(queries, {result.point.k}{_keywords(result, recipe.search_names)}){_ROW_NUMBERS}"
    return f"# vectors and queries are C-ordered float32 arrays.\n{recipe.code.strip()}\n\n{search}"


def code_for(result: Measured) -> str:
    """For a point of plain search."""
    point = result.point
    scaling = "" if point.scaling == "none" else f", scaling={point.scaling!r}"
    return library_code(result) or (
        "import nearbench\n"
        f"index = nearbench.create({point.index!r}{_keywords(result, list(point.settings))})\n"
        f"index.build(vectors, {point.metric!r}, threads={point.threads}{scaling})\n"
        f"ids = index.search(queries, {point.k}){_ROW_NUMBERS}"
    )
