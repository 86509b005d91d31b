import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

FAKES = Path(__file__).with_name("fakes.py")
COMMAND = [sys.executable, "-m", "nearbench"]


def fake(name, **params):
    return {"name": f"{FAKES}:{name}", **params}


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options)


def need(available, what):
    """A user's machine may lack a browser or a server. CI may not."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def write_experiment(folder, *indexes, source="iris", dataset=(), **top):
    path = folder / "matrix.toml"
    tables = {"dataset": [{"source": str(source), **dict(dataset)}], "index": list(indexes)}
    path.write_text(tomli_w.dumps({"repeat_time": 0.02, **top, **tables}), encoding="utf-8")
    return path


@pytest.fixture
def experiment(tmp_path):
    return lambda *indexes, **top: write_experiment(tmp_path, *indexes, **top)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    need(program, "Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
