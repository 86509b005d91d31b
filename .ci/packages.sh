#!/usr/bin/env bash
# Outside the checkout, with every library at the lowest version that pyproject.toml allows, nearbench must
# run with no network, and write only to the output folder and the user's cache. It is installed from a
# wheel, and then from a git URL.
set -euo pipefail
checkout=$PWD
mkdir -p "$1"
cd "$1"

"$checkout/.venv/bin/pip" wheel -q --no-deps -w dist "$checkout"
python3 - dist/*.whl <<'PYTHON'
import sys, zipfile
names = zipfile.ZipFile(sys.argv[1]).namelist()
tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
assert tops == {"nearbench", "nearbench_adapters"}, tops
assert {"nearbench/py.typed", "nearbench/data/mnist/NOTICE.md"} <= set(names)
PYTHON

python3 - "$checkout/pyproject.toml" >lowest.txt <<'PYTHON'
import re, sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
requirements = project["dependencies"].copy()
for extra in ("hnswlib", "usearch", "pgvector", "dask"):
    requirements += project["optional-dependencies"][extra]
for requirement in requirements:
    name, version = re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement).groups()
    print(f"{name}=={version}")
PYTHON

top=$PWD
mkdir home work tmp
python3.14 -m venv env
wheel=$(echo dist/*.whl)
env/bin/pip install -q -c lowest.txt "$wheel[hnswlib,usearch,pgvector,dask]"

offline() {
  (cd work && unshare --net env -i PATH="$top/env/bin:$PATH" HOME="$top/home" TMPDIR="$top/tmp" \
    ${OPENBLAS_CORETYPE:+OPENBLAS_CORETYPE=$OPENBLAS_CORETYPE} "$@")
}

check_nothing_strayed() {
  stray=$(find "$top" -type f -newer installed ! -path "$top/work/*" ! -path "$top/home/.cache/nearbench/*")
  if [ -n "$stray" ]; then
    echo "nearbench wrote outside its folders: $stray" >&2
    exit 1
  fi
}

touch installed
offline bash "$checkout/.ci/commands.sh"
check_nothing_strayed

env/bin/pip install -q --force-reinstall --no-deps "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"
touch installed
offline nearbench run iris --index linear --out from-git >/dev/null
test -s work/from-git/report.html
check_nothing_strayed
