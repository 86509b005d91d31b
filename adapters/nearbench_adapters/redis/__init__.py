import json
import os
from typing import Literal

import numpy as np

from nearbench import (
    Column,
    Condition,
    Count,
    Ids,
    OwnColumns,
    Settings,
    Vectors,
    Where,
    effort_ladder,
    in_parallel,
    padded,
    split_evenly,
)
from nearbench_adapters.redis.key import OwnKey

PIPELINED = 64


def _condition(key: str, column: Column, test: Condition) -> str:
    """Redis takes only an expression. The keys and the codes are nearbench's own, so no user's text enters it."""
    if column.holds_lists:
        return f"({' or '.join(f'{code} in .{key}' for code in test.codes)})"
    if test.is_listed:
        return f"(.{key} in {test.codes})"
    return f"({' or '.join(f'(.{key} >= {low} and .{key} < {high})' for low, high in test.spans)})"


class Redis:
    """A vector set on the Redis 8 at `url` or REDIS_URL. It makes one key, and removes it.

    Each thread that searches takes a connection of its own from the library's pool.
    """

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
        self.columns = OwnColumns({})

    def set_attributes(self, columns: dict[str, Column]) -> None:
        self.columns = OwnColumns(columns)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        key = self.key = OwnKey(self.url)
        self.threads = threads
        if not key.server.execute_command("COMMAND", "INFO", "VADD"):
            raise RuntimeError("this server has no vector sets; they came with Redis 8")
        self.insert(np.arange(len(vectors)), vectors)
        # VSIM always walks the graph, unless it is asked for the truth.
        if (size := key.server.execute_command("VCARD", key.name)) != len(vectors):
            raise RuntimeError(f"the vector set holds {size} of {len(vectors)} rows")

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        key = self.key
        assert key
        columns = self.columns if ids[0] == 0 else OwnColumns({})  # only the first rows have any
        attribute_bytes = sum(16 * (len(column) + len(column.codes)) for column in columns.by_key.values())
        key.check_room(2 * (vectors.nbytes + attribute_bytes + len(vectors) * (32 * self.m + 200)))
        # An expression that names a missing field fails as a whole, even where the other side of an `or` holds.
        gaps: dict[str, object] = {name: [] if column.holds_lists else -1 for name, column in columns.by_key.items()}

        def add(chunk: slice) -> None:
            pipeline = key.server.pipeline(transaction=False)
            for number, row, record in zip(ids[chunk].tolist(), vectors[chunk], columns.records(chunk), strict=True):
                options = (*self.options, "SETATTR", json.dumps(gaps | (record or {}))) if gaps else self.options
                pipeline.execute_command("VADD", key.name, "FP32", row.tobytes(), number, "CAS", *options)
            pipeline.execute()

        add(slice(0, 1))
        key.renew()
        in_parallel(add, split_evenly(len(vectors), self.threads, PIPELINED), self.threads)

    def delete(self, ids: Ids) -> None:
        assert self.key
        for chunk in split_evenly(len(ids), 1, 16 * PIPELINED):
            pipeline = self.key.server.pipeline(transaction=False)
            for number in ids[chunk].tolist():
                pipeline.execute_command("VREM", self.key.name, number)
            pipeline.execute()

    def search(self, queries: Vectors, k: int, *, ef_search: Count = 100) -> Ids:
        return self._search(queries, k, "EF", ef_search)

    def prepare_filter(self, where: Where) -> str:
        return f" {where.join} ".join(self.columns.translate(where, _condition))

    def search_where(self, queries: Vectors, k: int, where: Where, *, ef_search: Count = 100) -> Ids:
        # By default it gives up after 100 k rows, whatever the effort.
        return self._search(queries, k, "EF", ef_search, "FILTER", where.form, "FILTER-EF", 100 * max(k, ef_search))

    def _search(self, queries: Vectors, k: int, *options: object) -> Ids:
        key = self.key
        assert key
        ids = np.empty((len(queries), k), np.int64)

        def search_chunk(chunk: slice) -> None:
            pipeline = key.server.pipeline(transaction=False)
            for query in queries[chunk]:
                pipeline.execute_command("VSIM", key.name, "FP32", query.tobytes(), "COUNT", k, *options)
            ids[chunk] = padded((list(map(int, answer)) for answer in pipeline.execute()), k)

        in_parallel(search_chunk, split_evenly(len(queries), self.threads, PIPELINED), self.threads)
        if ids[:, 0].min() < 0 and not key.server.exists(key.name):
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
