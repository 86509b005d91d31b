#!/usr/bin/env bash
# Installed from a wheel and from a git URL, outside the checkout, nearbench must run with no
# network, and write only to the output folder and the user's cache.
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

try_install() {
  mkdir -p "$1"/{home,work,tmp}
  python3 -m venv "$1/env"
  "$1/env/bin/pip" install -q "$2"
  touch "$1/installed"
  for dataset in iris mnist; do
    (cd "$1/work" && unshare --net env -i PATH="$PATH" HOME="$1/home" TMPDIR="$1/tmp" \
      ${OPENBLAS_CORETYPE:+OPENBLAS_CORETYPE=$OPENBLAS_CORETYPE} "$1/env/bin/nearbench" run "$dataset" "${@:3}" >/dev/null)
    test -s "$1/work/results/$dataset/report.html"
  done
  stray=$(find "$1" -type f -newer "$1/installed" ! -path "$1/work/results/*" ! -path "$1/home/.cache/nearbench/*")
  if [ -n "$stray" ]; then
    echo "nearbench wrote outside its folders: $stray" >&2
    exit 1
  fi
}

try_install "$PWD/wheel" "$PWD"/dist/*.whl
try_install "$PWD/git" "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)" --index linear --index faiss
