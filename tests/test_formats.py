"""Binary formats, built-in datasets, downloads and `truth`."""

import gzip
import hashlib
import io
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import h5py
import numpy as np
import pytest

import nearbench
from conftest import cli
from nearbench.data import download, transfer
from nearbench.data.readers.binary import MNIST_FILES
from oracle import assert_nearest

MATRIX = np.random.default_rng(0).integers(0, 100, (40, 6))


def vecs(matrix, dtype):
    return b"".join(struct.pack("<i", len(row)) + row.astype(dtype).tobytes() for row in matrix)


def big_ann(matrix, dtype):
    return struct.pack("<II", *matrix.shape) + matrix.astype(dtype).tobytes()


def idx(array, code=8, dtype="u1"):
    return (
        bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype(dtype).tobytes()
    )


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def hdf5(buffer, distance="euclidean", **arrays):
    with h5py.File(buffer, "w") as file:
        file.attrs["distance"] = distance
        file.update(arrays)


WORDS = "".join(f"w{n} {' '.join(map(str, row))} \n" for n, row in enumerate(MATRIX)).encode()
MAPPED = {
    "a.npy": saved(np.save, MATRIX),
    "fortran.npy": saved(np.save, np.asfortranarray(MATRIX)),
    "a.fvecs": vecs(MATRIX, "<f4"),
    "a.ivecs": vecs(MATRIX, "<i4"),
    "a.bvecs": vecs(MATRIX, "u1"),
    "a.fbin": big_ann(MATRIX, "<f4"),
    "a.u8bin": big_ann(MATRIX, "u1"),
    "a.i8bin.crop_nb_40": big_ann(MATRIX, "i1"),
    "a-idx3-ubyte": idx(MATRIX.reshape(40, 2, 3)),
    "a.idx": idx(MATRIX, 0x0D, ">f4"),
    "a.hdf5": saved(hdf5, train=MATRIX),
}
READ = {
    "a.npz": saved(np.savez_compressed, anything=MATRIX),
    "a-idx2-ubyte.gz": gzip.compress(idx(MATRIX)),
    "glove.txt": WORDS,
    "word2vec.txt": b"40 6\n" + WORDS,
    "a.vec.gz": gzip.compress(b"40 6\n" + WORDS),
}
FOUR_FILES = [
    idx(MATRIX.reshape(40, 2, 3)),
    idx(MATRIX[:5].reshape(5, 2, 3)),
    idx(MATRIX[:, 0]),
    idx(MATRIX[:5, 0]),
]


@pytest.mark.parametrize("name", MAPPED | READ)
def test_every_format_whole_and_cut_off(name):
    Path(name).write_bytes(content := (MAPPED | READ)[name])
    data = nearbench.load_dataset(name, name)
    assert data.vectors.tolist() == data.queries.tolist() == MATRIX.tolist()
    if name in MAPPED:
        owner = data.vectors
        while not isinstance(owner, np.memmap):
            owner = owner.base
    Path(cut := f"cut-{name}").write_bytes(content[:-9])
    with pytest.raises(ValueError, match=cut):
        nearbench.load_dataset(cut)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.fbin", struct.pack("<II", 2**31, 2**20), "header claims 2147483648 x 1048576"),
        ("a.idx.gz", gzip.compress(b"\0\0\x08\x02" + b"\xff" * 8), "this machine has"),
        ("a.vec", b"999999999999 300\nword 1 2\n", "this machine has"),
        ("a.fvecs", vecs(MATRIX[:1], "<f4") + vecs(MATRIX[:9, :5], "<f4"), "row 1 has 5 dimensions"),
        ("a.npy", saved(np.save, np.array([{}])), "unpickles nothing"),
        ("a.npz", saved(np.savez, x=np.array([[{}]])), "unpickles nothing"),
        ("a.npz", saved(np.savez, one=MATRIX, two=MATRIX), "--columns"),
        ("a.npy", saved(np.save, [[0, 0, np.nan]]), "row 0, column 2 .* NaN"),
        ("a.hdf5", saved(hdf5, "levenshtein", train=MATRIX), "levenshtein"),
        ("a.txt", b"a 1.5 2.5\nb 1.5 2.5\nc 1.5 x\n", "line 3, column 2"),
        ("a.pkl", b"x", "does not know"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        nearbench.load_dataset(name)


def test_files_bring_their_split_labels_and_metric():
    Path("a.hdf5").write_bytes(saved(hdf5, "angular", train=MATRIX, test=MATRIX[:5]))
    np.savez("a.npz", x_train=MATRIX, x_test=MATRIX[:5], y_train=MATRIX[:, 0], y_test=MATRIX[:5, 0])
    Path("four").mkdir()
    for name, content in zip(MNIST_FILES, FOUR_FILES, strict=True):
        Path("four", name).write_bytes(content)
    assert nearbench.load_dataset("a.hdf5").metric == "cosine"
    for source in ("a.npz", "four"):
        data = nearbench.load_dataset(source)
        assert data.queries.tolist() == MATRIX[:5].tolist() and data.query_labels.tolist() == MATRIX[:5, 0].tolist()


@pytest.mark.parametrize("name", ["big.npy", "big.npz"])
def test_holding_out_from_a_large_file_keeps_every_row_once(name):
    rows = np.arange(140_000, dtype=np.float32)[:, None].repeat(128, axis=1)
    (np.save if name == "big.npy" else np.savez)(name, rows)
    data = nearbench.load_dataset(name)
    assert np.array_equal(np.sort(np.r_[data.vectors[:, -1], data.queries[:, -1]]), rows[:, 0])


def test_a_chosen_array_is_not_paired_with_a_strangers_queries():
    np.savez("a.npz", x=MATRIX, x_test=MATRIX[:5], y=MATRIX[:, 0], y_test=MATRIX[:5, 0], colour=MATRIX[:, 1], z=-MATRIX)
    assert nearbench.load_dataset("a.npz", label="colour").query_labels is None
    assert nearbench.load_dataset("a.npz", columns=["z"]).queries.max() <= 0


@pytest.mark.parametrize("options", [{"label": "specis"}, {"columns": ["width"]}])
def test_a_name_that_selects_nothing_is_refused(options):
    with pytest.raises(ValueError, match="selects nothing"):
        nearbench.load_dataset("iris", **options)


def test_built_in_datasets():
    iris = nearbench.load_dataset("iris")
    assert len(iris.vectors) == 105 and np.unique(iris.query_labels, return_counts=True)[1].tolist() == [15] * 3
    for name, columns in (
        ("wine", 13),
        ("breast-cancer", 30),
        ("diabetes", 10),
        ("digits", 64),
        ("clustered:77x5", 5),
    ):
        assert nearbench.load_dataset(name).vectors.shape[1] == columns
    first, again, other = (nearbench.load_dataset("uniform:50x3", seed=seed).vectors for seed in (1, 1, 2))
    assert first.shape == (50, 3) and np.array_equal(first, again) and not np.array_equal(first, other)


def test_truth_is_in_the_ann_benchmarks_layout():
    assert cli("truth", "digits", "--metric", "cosine", "--output", "t.hdf5").returncode == 0
    with h5py.File("t.hdf5") as file:
        assert (file.attrs["distance"], file.attrs["dimension"], file["neighbors"].shape) == (
            "angular",
            64,
            (539, 100),
        )
        np.testing.assert_array_equal(file["test"], nearbench.load_dataset("digits").queries)
        assert_nearest(file["train"][()], file["test"][:20], "cosine", file["neighbors"][:20], file["distances"][:20])
    Path("mine.hdf5").write_text("mine")
    assert cli("truth", "iris", "--output", "mine.hdf5").returncode == 2 and Path("mine.hdf5").read_text() == "mine"


def test_a_files_own_truth_is_checked_against_ours(capsys):
    ids = nearbench.exact_neighbors(MATRIX, MATRIX[:5], 3)[0]
    Path("a.hdf5").write_bytes(saved(hdf5, train=MATRIX, test=MATRIX[:5], neighbors=ids))
    nearbench.write_truth("a.hdf5", "t.hdf5")
    assert "disagree" not in capsys.readouterr().err
    ids[1] = ids[0]
    Path("gt.ibin").write_bytes(big_ann(ids, "<i4") + bytes(4 * ids.size))
    nearbench.run("a.hdf5", neighbors="gt.ibin", index="linear", rounds=0, repeat_time=0.005)
    assert "disagree with the exact ones on 1 of 5 queries" in capsys.readouterr().err


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A server on loopback. `files` maps a name to its content and the length to announce."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.agents.append(self.headers["User-Agent"])
            content, length = server.files.get(self.path[1:], (b"", 0))
            fault = server.faults.pop(0) if server.faults else None
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.starts.append(start)
            self.send_response(503 if fault == "busy" else 404 if not content else 206 if start else 200)
            self.send_header("Content-Length", str((length or len(content)) - start))
            self.end_headers()
            self.wfile.write(content[start : start + 100_000 if fault == "cut" else None])

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.agents, server.faults, server.starts = {}, [], [], []
    monkeypatch.setattr(transfer, "FIRST_PAUSE_S", 0)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("NEARBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NEARBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_broken_download_is_not_kept_and_a_good_one_is(mirror, tmp_path):
    good = saved(hdf5, "angular", train=MATRIX, test=MATRIX[:5])
    for broken in ((b"", 0), (good[:-99], len(good)), (good[:-99], 0), (b"<html>Sign in</html>", 0)):
        mirror.files["glove-25-angular.hdf5"] = broken
        with pytest.raises(ValueError, match="cannot download .* save it as .*glove-25-angular.hdf5"):
            nearbench.load_dataset("glove-25-angular")
        assert not list((tmp_path / "cache/datasets").iterdir())
    mirror.files["glove-25-angular.hdf5"], mirror.agents = (good, 0), []
    assert [nearbench.load_dataset("glove-25-angular").metric for _ in range(2)] == ["cosine"] * 2
    assert mirror.agents == [f"nearbench/{nearbench.__version__}"]
    (tmp_path / "cache/datasets/glove-25-angular.hdf5").write_bytes(good[:-99])
    assert nearbench.load_dataset("glove-25-angular").vectors.tolist() == MATRIX.tolist()


def test_a_download_is_tried_again_and_resumed(mirror):
    rows = np.random.default_rng(0).random((9000, 6))
    mirror.files["glove-25-angular.hdf5"] = (saved(hdf5, train=rows, test=rows[:5]), 0)
    mirror.faults = ["busy"] * 5
    with pytest.raises(ValueError, match="the server answered 503"):
        nearbench.load_dataset("glove-25-angular")
    mirror.faults, mirror.starts = ["busy", "cut", "cut"], []
    assert nearbench.load_dataset("glove-25-angular").vectors.tolist() == rows.tolist()
    assert mirror.starts[1] == 0 < mirror.starts[2] < mirror.starts[3]


def test_a_tls_error_is_called_one(mirror, monkeypatch):
    monkeypatch.setenv("NEARBENCH_MIRROR", f"https://127.0.0.1:{mirror.server_port}")
    with pytest.raises(ValueError, match="the TLS connection failed"):
        nearbench.load_dataset("glove-25-angular")


def test_fashion_mnist_is_checked_against_its_checksums(mirror, monkeypatch):
    zipped = list(map(gzip.compress, FOUR_FILES))
    mirror.files = {f"{name}.gz": (content, 0) for name, content in zip(MNIST_FILES, zipped, strict=True)}
    with pytest.raises(ValueError, match="MD5"):
        nearbench.load_dataset("fashion-mnist")
    monkeypatch.setattr(download, "FASHION_MD5", [hashlib.md5(content).hexdigest() for content in zipped])
    assert nearbench.load_dataset("fashion-mnist").vectors.tolist() == MATRIX.tolist()


def test_with_no_network_it_says_where_to_put_the_file(mirror, tmp_path):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(ValueError, match=f"no connection.* {tmp_path}/cache/datasets/sift-128-euclidean.hdf5"):
        nearbench.load_dataset("sift-128-euclidean")
