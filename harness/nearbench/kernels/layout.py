"""Whether codes that were saved can be used as they are. If not, they are made again from the saved rows."""

from pathlib import Path

from nearbench.kernels.tile import CODED_PANEL_ROWS, NARROW_PANEL_ROWS

# Raise it with any change to the records that the scans stow, or to the meaning of their arrays.
_VERSION = 1
_LAYOUT = f"version {_VERSION}, panels of {CODED_PANEL_ROWS} and {NARROW_PANEL_ROWS}"


def note_layout(folder: Path) -> None:
    (folder / "layout.txt").write_text(_LAYOUT, encoding="utf-8")


def has_our_layout(folder: Path) -> bool:
    return (folder / "layout.txt").read_text(encoding="utf-8") == _LAYOUT
