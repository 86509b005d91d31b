"""For each library, the builds and search settings that its proposals are held against, as `[[index]]` tables."""

from nearbench import list_count

EFFORTS = [10, 12, 15, 20, 25, 30, 40, 50, 65, 80, 100, 130, 180, 250, 400, 600, 1000]
PROBES = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
CANDIDATES = [15, 20, 30, 40, 60, 100, 200, 400, 800, 1600, 3200]
EPSILONS = [0.0, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3]


def grids(rows, columns):
    few, some, many = (list_count(rows, per_root) for per_root in (1, 2, 4))
    graphs = [{"m": [6, 8, 16, 32], "ef_construction": 200, "ef_search": EFFORTS}]
    refined = {"nprobe": PROBES, "k_factor": [2, 3, 4, 6, 10, 20, 40]}
    reranked = {"probes": PROBES, "candidates": CANDIDATES}
    reduced = ["PCA64,", "PCA128,"] if columns > 128 else []
    return {
        "faiss": [
            {"factory": [f"IVF{lists},Flat" for lists in (few, many)], "nprobe": PROBES},
            {"factory": f"IVF{many},SQ8", "nprobe": PROBES},
            {"factory": ["HNSW8", "HNSW32", "HNSW16,SQ8"], "ef_construction": 100, "ef_search": [4, 7, *EFFORTS]},
            {"factory": [f"IVF{lists},PQ{columns // span}x4fs,RFlat" for lists in (few, many) for span in (2, 4)]}
            | refined,
            {"factory": [f"IVF{lists},RaBitQfs,RFlat" for lists in (few, many)]} | refined,
            {"factory": [f"{pca}IVF{few},SQ8,RFlat" for pca in reduced]} | refined,
            {"factory": [f"PCA128,IVF{lists},PQ64x4fs,RFlat" for lists in (few, many)]} | refined,
        ],
        "rabitq": [
            {"method": "symphonyqg", "bits": [32, 8], "ef_search": EFFORTS},
            {"method": "symphonyqg", "bits": 8, "m": 64, "ef_search": EFFORTS},
            {"method": "ivf", "lists": [few, many], "bits": [5, 32], "nprobe": PROBES},
            {"method": "hnsw", "bits": [7, 9], "ef_search": EFFORTS},
        ],
        "lorann": [
            {"clusters": [few, some, many], "global_dim": [64, 128, 192, min(256, max(32, columns // 32 * 32))]}
            | reranked
        ],
        "scann": [{"leaves": [few, many], "span": [2, 4]} | reranked],
        "annoy": [
            {"trees": [10, 30, 100], "search_k": [100, 300, 1000, 2000, 4000, 8000, 16000, 32000, 64000, 128000]}
        ],
        "hnswlib": graphs,
        "usearch": [
            {"dtype": "bf16", "m": [6, 8, 16, 32], "ef_construction": 128, "ef_search": EFFORTS},
            {"dtype": "f16", "m": 16, "ef_construction": 128, "ef_search": EFFORTS},
        ],
        "voyager": graphs,
        "nmslib": graphs,
        "kannolo": graphs,
        "svs": [{"dtype": "f16", "degree": [12, 16, 32, 64], "window": EFFORTS}],
        "diskann": [{"degree": [12, 16, 32, 64], "complexity": EFFORTS}],
        "deglib": [{"dtype": "i8", "edges": [10, 16, 32, 48], "ef_search": EFFORTS}],
        "ngt": [
            {"graph": "anng", "edges": 10, "epsilon": [-0.05, -0.02, *EPSILONS]},
            {"graph": "onng", "edges": [20, 40], "epsilon": [-0.05, -0.02, *EPSILONS]},
        ],
        "pynndescent": [{"quantization": "sq8", "neighbors": [15, 30, 50], "epsilon": EPSILONS}],
        "qdrant": [{"quantization": "int8", "m": [8, 16, 32], "ef_search": EFFORTS}],
        "lancedb": [{"method": "hnsw_sq", "m": [8, 20, 32], "refine": [1, 2], "ef_search": EFFORTS}],
        "chroma": [{"m": [8, 16, 32], "ef_search": EFFORTS}],
        "redis": [{"storage": "Q8", "m": [8, 16, 32], "ef_search": EFFORTS}],
    }
