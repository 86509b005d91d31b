"""Exact search of bits and of sparse rows, beside the peers. Run: python benchmarks/other_kinds.py [bits] [sparse]"""

import re
import sys
import tracemalloc
from functools import partial

import faiss
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn

import nearbench
from common import ROOT, THREADS, chosen, header, row, sentences, timed

sys.path.append(str(ROOT / "experiments"))


def bit_rows(count, columns):
    """Signs of random projections of sentence embeddings, each moved a little so that there are enough."""
    vectors, queries = sentences()
    random = np.random.default_rng(0)
    weights = random.standard_normal((vectors.shape[1], columns), np.float32)
    projected = vectors @ weights
    parts = [
        np.packbits(projected + 0.5 * random.standard_normal(projected.shape, np.float32) > 0, axis=1)
        for _ in range(-(-count // len(vectors)))
    ]
    return np.concatenate(parts)[:count], np.packbits(queries @ weights > 0, axis=1)


def ours(rows, metric):
    index = nearbench.create("linear")
    index.build(rows, metric, THREADS)
    return index


def bits():
    header("Rows", "Bits", "Queries", "k", "linear, ms", "BFlat, ms", "Lead")
    for columns in (256, 1024):
        every, queries = bit_rows(1_000_000, columns)
        for count, asked, k in ((1_000_000, 1000, 10), (1_000_000, 1000, 100), (1_000_000, 1, 10), (10_000, 1000, 10)):
            index = ours(every[:count], "hamming")
            peer = faiss.IndexBinaryFlat(columns)
            peer.add(every[:count])
            found = every[index.search(queries[:3], k)] ^ queries[:3, None]
            assert np.array_equal(np.bitwise_count(found).sum(axis=2), peer.search(queries[:3], k)[0])
            seconds = timed(partial(index.search, queries[:asked], k))
            peers = []
            for peer.use_heap in (True, False):
                peers.append(timed(partial(peer.search, queries[:asked], k), budget=0.5))
            row(f"{count:,}", columns, asked, k, 1000 * seconds, 1000 * min(peers), min(peers) / seconds)


def texts():
    from make_embeddings import sentences as some_sentences
    from make_embeddings import texts as files

    paragraphs = [part for text in files() for part in re.split(r"\n\s*\n", text) if 300 < len(part) < 5000]
    return {"Sentences": some_sentences(100_000), "Paragraphs": list(dict.fromkeys(paragraphs))[:100_000]}


def sparse():
    header("Text", "Rows", "Values in a row", "k", "linear, ms", "sparse-dot-topn, ms", "Lead", "Peak over the input")
    for name, documents in texts().items():
        for stop_words in (None, "english"):
            matrix = TfidfVectorizer(dtype=np.float32, stop_words=stop_words).fit_transform(documents)
            matrix = matrix[np.random.default_rng(0).permutation(matrix.shape[0])]
            matrix.sort_indices()
            queries, rows = matrix[:1000], matrix[1000:]
            transposed = rows.T.tocsr()
            ours(rows, "inner_product").search(queries, 10)
            tracemalloc.start()
            index = ours(rows, "inner_product")
            index.search(queries, 10)
            peak = tracemalloc.get_traced_memory()[1] / (rows.data.nbytes + rows.indices.nbytes)
            tracemalloc.stop()
            for k in (10, 100):
                seconds = timed(partial(index.search, queries, k))
                peer = timed(partial(sp_matmul_topn, queries, transposed, k, sort=True, n_threads=THREADS))
                title = f"{name}, no stop words" if stop_words else name
                sizes = f"{rows.shape[0]:,}", rows.nnz / rows.shape[0]
                row(title, *sizes, k, 1000 * seconds, 1000 * peer, peer / seconds, peak)


if __name__ == "__main__":
    chosen({"bits": bits, "sparse": sparse})
