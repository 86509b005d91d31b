import struct
from typing import Any, Literal

import numpy as np
import psycopg

from nearbench import Count, Ids, Settings, Unsupported, Vectors

METRICS = {"euclidean": "l2 <->", "manhattan": "l1 <+>", "cosine": "cosine <=>", "inner_product": "ip <#>"}
MISFITS = (psycopg.DataError, psycopg.errors.UndefinedObject, psycopg.errors.ProgramLimitExceeded)


class VectorDumper(psycopg.adapt.Dumper):
    format = psycopg.pq.Format.BINARY

    def dump(self, row: Any) -> bytes:
        return struct.pack(">hh", len(row), 0) + row.astype(">f4").tobytes()


class Pgvector:
    """pgvector, on the PostgreSQL that the PG* variables name. It makes one temporary table."""

    metrics = tuple(METRICS)
    variables = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGSERVICE", "PGDATABASE")

    def __init__(
        self,
        method: Literal["hnsw", "ivfflat"] = "hnsw",
        m: Count | None = None,
        ef_construction: Count | None = None,
        lists: Count | None = None,
    ) -> None:
        given = {"m": m, "ef_construction": ef_construction, "lists": lists}
        self.method = method
        self.options = ", ".join(f"{name} = {n:d}" for name, n in given.items() if n)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.server: Any = psycopg.connect(autocommit=True, connect_timeout=10)
        if not (kind := psycopg.types.TypeInfo.fetch(self.server, "vector")):
            raise RuntimeError("this database lacks pgvector; have its owner run CREATE EXTENSION vector")
        self.server.adapters.register_dumper(np.ndarray, type("Dumper", (VectorDumper,), {"oid": kind.oid}))
        # The server drops a temporary table when its client dies, and looks for that mid-statement too.
        room = f"{64 + 3 * (vectors.nbytes + 200 * len(vectors)) // 2**20}MB"
        self._set(client_connection_check_interval=500, temp_buffers=room, maintenance_work_mem=room)
        self._set(enable_seqscan="off", jit="off")
        operators, self.operator = METRICS[metric].split()
        self.applied: tuple[int | None, ...] = ()
        table = f"CREATE TEMP TABLE nearbench (id integer, embedding vector({vectors.shape[1]}))"
        index = (
            f"CREATE INDEX nearbench_index ON pg_temp.nearbench USING {self.method} (embedding vector_{operators}_ops)"
        )
        try:
            self.server.execute(f"{table}; ALTER TABLE pg_temp.nearbench ALTER embedding SET STORAGE PLAIN")
            with self.server.cursor().copy("COPY pg_temp.nearbench FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["int4", kind.oid])
                for row in enumerate(vectors):
                    copy.write_row(row)
            self.server.execute(f"{index} WITH ({self.options})" if self.options else index)
        except MISFITS as error:
            raise Unsupported(f"pgvector's {self.method}: {error.diag.message_primary}") from None

    def search(self, queries: Vectors, k: int, *, ef_search: Count | None = None, probes: Count | None = None) -> Ids:
        select = f"SELECT id FROM pg_temp.nearbench ORDER BY embedding {self.operator} %b LIMIT {k:d}"
        if self.applied != (k, ef_search, probes):
            if (probes if self.method == "hnsw" else ef_search) or (ef_search or 0) > 1000:
                raise Unsupported("pgvector's hnsw takes ef_search up to 1000, and its ivfflat takes probes")
            self._set(**{"hnsw.ef_search": ef_search or 40, "ivfflat.probes": probes or 1})
            plan = self.server.execute(f"EXPLAIN {select}", [queries[0]]).fetchall()
            if "nearbench_index" not in str(plan):
                raise RuntimeError("PostgreSQL's planner does not use the index for this search")
            self.applied = (k, ef_search, probes)
        ids = np.full((len(queries), k), -1)
        cursor = self.server.cursor()
        cursor.executemany(select, ([query] for query in queries), returning=True)
        for row in ids:
            found = [number for (number,) in cursor.fetchall()]
            row[: len(found)] = found
            cursor.nextset()
        return ids

    def _set(self, **settings: object) -> None:
        for name, value in settings.items():
            self.server.execute("SELECT set_config(%s, %s, false)", [name, str(value)])

    def memory_bytes(self) -> int:
        return self.server.execute("SELECT pg_total_relation_size('pg_temp.nearbench')").fetchone()[0]

    def close(self) -> None:
        if hasattr(self, "server"):
            self.server.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        lists = max(1, round(rows**0.5))
        return [
            {"method": "hnsw", "ef_search": sorted({min(k * factor, 1000) for factor in (1, 2, 4, 10, 25)})},
            {
                "method": "ivfflat",
                "lists": lists,
                "probes": [n for n in (1, 2, 4, 8, 16, 32, 64) if n <= lists],
            },
        ]
