"""A report's blocks as HTML, or as Markdown with pictures."""

import base64
import re
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from nearbench.base.atomic import write_whole
from nearbench.base.cache import cached
from nearbench.base.errors import InputError
from nearbench.base.seal import check_replaceable, may_replace, sealed
from nearbench.base.text import markdown_text, printable
from nearbench.report.blocks import Block, ChartRow, Charts, Tag, shown_at_first, text_of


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
        "text_of": text_of,
        "md": markdown_text,
        "printable": printable,
        "base64": lambda data: base64.b64encode(
            data.encode(errors="replace") if isinstance(data, str) else data
        ).decode(),
        "fence": lambda text: "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text))),
    }
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    return environment.get_template(template).render(**context)


def _vega_script() -> str:
    def bundle() -> bytes:
        import vl_convert

        return vl_convert.javascript_bundle().encode()  # type: ignore[call-arg, unused-ignore]

    # Bundling takes a second, so it is done once.
    return cached(f"report/vega-{version('vl-convert-python')}.js", bundle).decode()


def to_html(title: str, blocks: list[Block]) -> bytes:
    has_charts = any(isinstance(block, Charts) for block in blocks)
    page = _render("page.html", title=title, blocks=blocks, vega=_vega_script() if has_charts else "")
    return sealed(page.encode(errors="replace"))


def _write_markdown(path: Path, title: str, blocks: list[Block]) -> None:
    import vl_convert

    folder = path.with_name(f"{path.stem}_files")
    pictures: dict[Path, bytes] = {}

    def add_picture(caption: str, suffix: str, content: bytes) -> str:
        words = re.sub("[^a-z0-9]+", "-", caption.lower())[:40].strip("-")
        name = f"{len(pictures) + 1:02d}-{words}{suffix}"
        pictures[folder / name] = content
        return quote(f"{folder.name}/{name}")

    def draw(caption: str, spec: dict[str, Any], points: list[ChartRow]) -> str:
        rows = spec["data"]["values"] if "data" in spec else points
        are_shown = shown_at_first([Tag(row.get("point"), row.get("slot")) for row in rows])
        whole = {"width": 620} | spec | {"data": {"values": list(compress(rows, are_shown))}}
        return add_picture(caption, ".svg", vl_convert.vegalite_to_svg(whole, allowed_base_urls=[]).encode())

    text = _render("page.md", title=title, blocks=blocks, save=add_picture, draw=draw)
    for picture in pictures:
        check_replaceable(picture)
    for picture, content in pictures.items():
        folder.mkdir(exist_ok=True)
        write_whole(picture, sealed(content))
    before = path.read_text(encoding="utf-8") if path.exists() else ""
    write_whole(path, sealed(text.encode(errors="replace")))
    for old in folder.glob("[0-9][0-9]*-*"):
        if old not in pictures and f"/{old.name})" in before and may_replace(old):
            old.unlink()


def write_document(path: Path, title: str, blocks: list[Block]) -> None:
    if path.suffix.lower() not in (".html", ".htm", ".md"):
        raise InputError(f"{path}: a report's name must end in .html or .md")
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".md":
        _write_markdown(path, title, blocks)
    else:
        write_whole(path, to_html(title, blocks))
