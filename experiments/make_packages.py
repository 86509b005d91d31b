"""Embed the descriptions of Debian's packages into experiments/data/packages.parquet.

Each row has the package's name, section, priority, installed size and tags. Needs Debian after `apt-get update`,
and `pip install ".[bench]"`.
"""

import email
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from embedding import embed


def packages():
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True).stdout
    for stanza in listing.strip().split("\n\n"):
        fields = email.message_from_string(stanza)
        yield {
            "package": fields["Package"],
            "description": fields["Description"].partition("\n")[0],
            "section": fields["Section"],
            "priority": fields["Priority"],
            "size_kb": int(fields["Installed-Size"]) if fields["Installed-Size"] else None,
            "tags": fields.get("Tag", "").replace(",", " ").split(),
        }


if __name__ == "__main__":
    table = pa.Table.from_pylist(list(packages()))
    vectors = embed(table["description"].to_pylist())
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    target = Path(__file__).parent / "data" / "packages.parquet"
    target.parent.mkdir(exist_ok=True)
    pq.write_table(table.append_column("embedding", column), target)
