"""A report as a list of blocks, described once and rendered as HTML or as Markdown with pictures."""

import base64
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import jinja2

from nearbench.base.atomic import write_whole
from nearbench.base.cache import cache_folder
from nearbench.base.errors import InputError
from nearbench.base.text import markdown_text, printable

_MARK = "<!-- Written by nearbench -->"


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Text:
    text: str
    strong: bool = False


@dataclass
class Table:
    """A cell is text, or a (text, number) pair, which is aligned right and sorts by its number."""

    header: list[str]
    rows: list[list[Any]]
    sortable: bool = False


@dataclass
class Code:
    text: str


@dataclass
class Charts:
    """Vega-Lite specifications by caption, all drawn from `points` unless they bring their own data."""

    specs: dict[str, dict[str, Any]]
    points: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Picture:
    caption: str
    png: bytes


@dataclass
class Chooser:
    """The reader's own limits. In HTML only."""

    points: list[dict[str, Any]]


@dataclass
class Download:
    """In HTML only."""

    name: str
    content: str


Block: TypeAlias = Heading | Text | Table | Code | Charts | Picture | Chooser | Download


def _render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearbench.report"),
        autoescape=template.endswith(".html"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "md": markdown_text,
        "printable": printable,
        "base64": lambda data: base64.b64encode(
            data.encode(errors="replace") if isinstance(data, str) else data
        ).decode(),
        "fence": lambda text: "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text))),
    }
    return environment.get_template(template).render(mark=_MARK, **context)


def _vega_script() -> str:
    # Bundling takes a second, so it is done once.
    path = cache_folder("report") / f"vega-{version('vl-convert-python')}.js"
    if not path.exists():
        import vl_convert

        write_whole(path, vl_convert.javascript_bundle())  # type: ignore[call-arg, unused-ignore]
    return path.read_text(encoding="utf-8")


def to_html(title: str, blocks: list[Block]) -> str:
    charted = any(isinstance(block, Charts) for block in blocks)
    return _render("page.html", title=title, blocks=blocks, vega=_vega_script() if charted else "")


def _write_markdown(path: Path, title: str, blocks: list[Block]) -> None:
    import vl_convert

    folder, pictures = path.with_name(f"{path.stem}_files"), list[Path]()

    def save(caption: str, suffix: str, content: str | bytes) -> str:
        folder.mkdir(exist_ok=True)
        pictures.append(
            folder / f"{len(pictures) + 1:02d}-{re.sub('[^a-z0-9]+', '-', caption.lower())[:40].strip('-')}{suffix}"
        )
        write_whole(pictures[-1], content)
        return quote(f"{folder.name}/{pictures[-1].name}")

    def draw(caption: str, spec: dict[str, Any], points: list[dict[str, Any]]) -> str:
        whole = {"data": {"values": points}, "width": 620} | spec
        return save(caption, ".svg", vl_convert.vegalite_to_svg(whole, allowed_base_urls=[]))

    before = path.read_text(encoding="utf-8") if path.exists() else ""
    write_whole(path, _render("page.md", title=title, blocks=blocks, save=save, draw=draw))
    for old in folder.glob("[0-9][0-9]*-*"):
        if old not in pictures and f"/{old.name})" in before:
            old.unlink()


def write_document(path: Path, title: str, blocks: list[Block]) -> None:
    if path.suffix.lower() not in (".html", ".htm", ".md"):
        raise InputError(f"{path}: a report's name must end in .html or .md")
    if path.is_dir() or (path.exists() and path.stat().st_size and _MARK.encode() not in path.read_bytes()):
        raise InputError(f"{path} exists, and nearbench did not write it; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".md":
        _write_markdown(path, title, blocks)
    else:
        write_whole(path, to_html(title, blocks))
