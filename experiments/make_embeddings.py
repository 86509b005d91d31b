"""Embed 101,000 sentences with all-MiniLM-L6-v2 into experiments/data/sentences.npy.

The text is what ships with Python and Debian: the standard library's comments and docstrings, then
/usr/share/doc. Needs `pip install ".[bench]"`; the model comes from huggingface.co.
"""

import argparse
import gzip
import re
import sysconfig
from pathlib import Path

import numpy as np

SENTENCE = re.compile(r"[A-Z][a-z]*(?:,? [\w'()-]+){4,30}\.(?=\s)")


def texts():
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if "site-packages" not in path.parts:
            yield path.read_text(errors="ignore")
    for path in sorted(Path("/usr/share/doc").rglob("*.gz")):
        if path.is_file():
            yield gzip.decompress(path.read_bytes()).decode(errors="ignore")


def sentences(count):
    found = {}
    for text in texts():
        found.update(dict.fromkeys(SENTENCE.findall(re.sub(r"[\s#*]+", " ", text))))
        if len(found) >= count:
            return list(found)[:count]
    raise SystemExit(f"this machine holds only {len(found)} sentences; pass a smaller --rows")


if __name__ == "__main__":
    from embedding import embed

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=101_000)
    target = Path(__file__).parent / "data" / "sentences.npy"
    vectors = embed(sentences(parser.parse_args().rows))
    target.parent.mkdir(exist_ok=True)
    np.save(target, vectors)
