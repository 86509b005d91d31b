import os
from typing import Literal

import numpy as np

from nearbench import Count, Ids, Settings, Vectors, effort_ladder, in_parallel, padded, split_evenly
from nearbench_adapters.redis.key import OwnKey

PIPELINED = 64


class Redis:
    """A vector set on the Redis 8 at `url` or REDIS_URL. It makes one key, and removes it."""

    metrics = ("cosine",)
    variables = ("REDIS_URL",)

    def __init__(
        self,
        storage: Literal["Q8", "NOQUANT", "BIN"] = "Q8",
        m: Count = 16,
        ef_construction: Count = 200,
        url: str | None = None,
    ) -> None:
        self.options = storage, "M", m, "EF", ef_construction
        self.m = m
        self.url = url or os.environ.get("REDIS_URL") or "redis://localhost:6379"
        self.key: OwnKey | None = None

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        key = self.key = OwnKey(self.url)
        self.threads = threads
        if not key.server.execute_command("COMMAND", "INFO", "VADD"):
            raise RuntimeError("this server has no vector sets; they came with Redis 8")
        key.check_room(2 * (vectors.nbytes + len(vectors) * (32 * self.m + 200)))

        def add(chunk: slice) -> None:
            pipeline = key.server.pipeline(transaction=False)
            for number, row in enumerate(vectors[chunk], chunk.start):
                pipeline.execute_command("VADD", key.name, "FP32", row.tobytes(), number, "CAS", *self.options)
            pipeline.execute()

        add(slice(0, 1))
        key.renew()
        in_parallel(add, split_evenly(len(vectors), threads, PIPELINED), threads)
        # VSIM always walks the graph, unless it is asked for the truth.
        if (size := key.server.execute_command("VCARD", key.name)) != len(vectors):
            raise RuntimeError(f"the vector set holds {size} of {len(vectors)} rows")

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        key = self.key
        assert key
        ids = np.empty((len(queries), k), np.int64)

        def search_chunk(chunk: slice) -> None:
            pipeline = key.server.pipeline(transaction=False)
            for query in queries[chunk]:
                pipeline.execute_command("VSIM", key.name, "FP32", query.tobytes(), "COUNT", k, "EF", ef_search)
            ids[chunk] = padded((list(map(int, answer)) for answer in pipeline.execute()), k)

        in_parallel(search_chunk, split_evenly(len(queries), self.threads, PIPELINED), self.threads)
        if ids[:, 0].min() < 0:
            raise RuntimeError(f"the key {key.name} is gone from the server")
        return ids

    def memory_bytes(self) -> int:
        assert self.key
        return self.key.server.memory_usage(self.key.name)

    def close(self) -> None:
        if self.key:
            self.key.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"storage": ["Q8", "NOQUANT"], "ef_search": effort_ladder(rows, k)}]
