import copy
import struct
import uuid
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import psycopg

from nearbench import (
    Column,
    Condition,
    Count,
    Ids,
    OwnColumns,
    Settings,
    SharedSetting,
    Unsupported,
    Vectors,
    Where,
    padded,
)

METRICS = {
    "euclidean": "l2 <->",
    "manhattan": "l1 <+>",
    "cosine": "cosine <=>",
    "inner_product": "ip <#>",
    "hamming": "hamming <~>",
}
MISFITS = (psycopg.DataError, psycopg.errors.UndefinedObject, psycopg.errors.ProgramLimitExceeded)


# Wider rows than this can be indexed only in half precision.
MOST_FULL_COLUMNS = 2000
MOST_EF_SEARCH = 1000
SCAN_ORDERS = {"hnsw": "strict_order", "ivfflat": "relaxed_order"}
TEMPORARY = "pg_temp.nearbench"
# Autovacuum passes over temporary tables. By default, it cleans others when this share of their rows is dead.
MOST_DEAD = 0.2


class VectorDumper(psycopg.adapt.Dumper):
    format = psycopg.pq.Format.BINARY

    def dump(self, row: Any) -> bytes:
        if row.dtype == np.uint8:
            return struct.pack(">i", 8 * len(row)) + row.tobytes()
        return struct.pack(">hh", len(row), 0) + row.astype(">f4" if len(row) <= MOST_FULL_COLUMNS else ">f2").tobytes()


@dataclass(frozen=True)
class Sql:
    text: str
    parameters: tuple[Any, ...] = ()


def _condition(key: str, column: Column, test: Condition) -> Sql:
    if column.holds_lists:
        return Sql(f"{key} && %s::integer[]", (test.codes,))
    if test.is_listed:
        return Sql(f"{key} = ANY(%s::integer[])", (test.codes,))
    return Sql(f"({' OR '.join(f'{key} >= %s AND {key} < %s' for _ in test.spans)})", sum(test.spans, ()))


class Pgvector:
    """pgvector, on the PostgreSQL that the PG* variables name. Its one table goes with its connection."""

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
        self.lists = lists or 100
        self.options = ", ".join(f"{name} = {n:d}" for name, n in given.items() if n)
        self.columns = OwnColumns({})
        self.most_rows = 0

    def expect_updates(self, most_rows: int) -> None:
        self.most_rows = most_rows

    def set_attributes(self, columns: dict[str, Column]) -> None:
        self.columns = OwnColumns(columns)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows, columns = vectors.shape
        self.storage = "vector" if columns <= MOST_FULL_COLUMNS else "halfvec"
        if metric == "hamming":
            self.storage = "bit"
            columns *= 8
        self._connect()
        own = self.columns.by_key
        most = max(rows, self.most_rows)
        self._make_room(
            most, most * vectors[0].nbytes + sum(16 * (rows + len(column.codes)) for column in own.values())
        )
        self.operators, self.operator = METRICS[metric].split()
        self.table = TEMPORARY
        self.live = rows
        self.dead = 0
        types = {key: "integer[]" if column.holds_lists else "integer" for key, column in own.items()}
        others = "".join(f", {key} {name}" for key, name in types.items())
        self.layout = f"(id integer, embedding {self.storage}({columns}){others})"
        try:
            self.server.execute(f"CREATE TEMP TABLE nearbench {self.layout}")
            self.server.execute(f"ALTER TABLE {self.table} ALTER embedding SET STORAGE PLAIN")
            self._copy_in(types, range(rows), vectors, *(column.cells() for column in own.values()))
            self._create_index(self.table)
        except MISFITS as error:
            raise Unsupported(f"pgvector's {self.method}: {error.diag.message_primary}") from None

    def _copy_in(self, types: dict[str, str], *columns: Any) -> None:
        """`types` are those of the columns after the id and the vector."""
        names = ", ".join(["id", "embedding", *types])
        with self.server.cursor().copy(f"COPY {self.table} ({names}) FROM STDIN (FORMAT BINARY)") as stream:
            stream.set_types(["int4", self.vector_type, *types.values()])
            for row in zip(*columns, strict=True):
                stream.write_row(row)

    def _index_clause(self) -> str:
        clause = f"USING {self.method} (embedding {self.storage}_{self.operators}_ops)"
        return f"{clause} WITH ({self.options})" if self.options else clause

    def _create_index(self, table: str) -> None:
        self.server.execute(f"CREATE INDEX {table.removeprefix('pg_temp.')}_index ON {table} {self._index_clause()}")

    def recipe(self) -> str:
        knob, usual, value = (
            ("ef_search", 40, "max(ef_search, k)") if self.method == "hnsw" else ("probes", 1, "probes")
        )
        scanning = f"SET {self.method}.iterative_scan = {SCAN_ORDERS[self.method]}; " if self.scans_on else ""
        return f"""
            import psycopg

            server = psycopg.connect(autocommit=True)  # by the PG* variables
            server.execute("CREATE TABLE items {self.layout}")
            server.execute("ALTER TABLE items ALTER embedding SET STORAGE PLAIN")
            with server.cursor().copy("COPY items (id, embedding) FROM STDIN") as stream:
                for number, row in enumerate(vectors):
                    stream.write_row([number, str(row.tolist())])
            server.execute("CREATE INDEX ON items {self._index_clause()}")
            server.execute("{scanning}SET enable_seqscan = off")

            def search(queries, k, {knob}={usual}):
                server.execute("SELECT set_config('{self.method}.{knob}', %s, false)", [str({value})])
                select = "SELECT id FROM items ORDER BY embedding {self.operator} %s::{self.storage} LIMIT %s"
                return [[row[0] for row in server.execute(select, [str(query.tolist()), k])] for query in queries]
        """

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self._copy_in({}, ids.tolist(), vectors)
        self.live += len(ids)

    def delete(self, ids: Ids) -> None:
        name = self.table.removeprefix("pg_temp.")
        self.server.execute(f"CREATE INDEX IF NOT EXISTS {name}_ids ON {self.table} (id)")
        self.server.execute(f"DELETE FROM {self.table} WHERE id = ANY(%s::integer[])", [ids.tolist()])
        self.live -= len(ids)
        self.dead += len(ids)
        if self.dead > MOST_DEAD * self.live:
            self.server.execute(f"VACUUM {self.table}")
            self.dead = 0

    def client(self) -> "Pgvector":
        if self.table == TEMPORARY:
            self._share_table()
        client = copy.copy(self)
        client._connect()
        return client

    def _share_table(self) -> None:
        """No other connection can read a temporary table. They can read a table of a temporary type, which the
        server still drops when this connection ends."""
        table = f"nearbench_{uuid.uuid4().hex}"
        try:
            with self.server.transaction():
                self.server.execute(f"CREATE TYPE pg_temp.nearbench_row AS {self.layout}")
                self.server.execute(f"CREATE UNLOGGED TABLE {table} OF pg_temp.nearbench_row")
                # With no policy, this hides the rows from other roles, whatever the schema grants them.
                self.server.execute(f"ALTER TABLE {table} ALTER embedding SET STORAGE PLAIN, ENABLE ROW LEVEL SECURITY")
                self.server.execute(f"INSERT INTO {table} SELECT * FROM {TEMPORARY}; DROP TABLE {TEMPORARY}")
                self._create_index(table)
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName) as error:
            raise Unsupported(
                f"pgvector's clients need a table that all can see: {error.diag.message_primary}"
            ) from None
        self.table = table

    def _connect(self) -> None:
        storage = self.storage
        self.effort = SharedSetting()
        self.server: Any = psycopg.connect(autocommit=True, connect_timeout=10)
        found = self.server.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchone()
        if not found:
            raise RuntimeError("this database lacks pgvector; have its owner run CREATE EXTENSION vector")
        if not (kind := psycopg.types.TypeInfo.fetch(self.server, storage)):
            raise Unsupported(f"rows of over {MOST_FULL_COLUMNS} columns need pgvector 0.7, and this is {found[0]}")
        self.server.adapters.register_dumper(np.ndarray, type("Dumper", (VectorDumper,), {"oid": kind.oid}))
        # The server drops a temporary table when its client dies, and looks for that mid-statement too.
        self._set(client_connection_check_interval=500, enable_seqscan="off", jit="off")
        self.scans_on = [int(part) for part in found[0].split(".")[:2]] >= [0, 8]
        if self.scans_on:  # until it has k rows
            self._set(**{f"{method}.iterative_scan": order for method, order in SCAN_ORDERS.items()})
        self.vector_type = kind.oid

    def _make_room(self, rows: int, vector_bytes: int) -> None:
        """For the table and the build. A setting that is high enough stays as it is."""
        needed = 3 * (vector_bytes + 200 * rows)
        if self.method == "ivfflat":  # its k-means keeps a bound for each sampled row and list
            needed += 4 * self.lists * (max(50 * self.lists, 10_000) + self.lists)
        raise_setting = "SELECT set_config(%(name)s, %(value)s, false)"
        raise_setting += " WHERE pg_size_bytes(current_setting(%(name)s)) < pg_size_bytes(%(value)s)"
        for name in ("temp_buffers", "maintenance_work_mem"):
            self.server.execute(raise_setting, {"name": name, "value": f"{64 + needed // 2**20}MB"})

    def search(self, queries: Vectors, k: int, *, ef_search: Count | None = None, probes: Count | None = None) -> Ids:
        return self._search(queries, k, Sql(""), ef_search, probes)

    def prepare_filter(self, where: Where) -> Sql:
        tests = self.columns.translate(where, _condition)
        parameters = tuple(parameter for test in tests for parameter in test.parameters)
        return Sql("WHERE " + f" {where.join} ".join(test.text for test in tests), parameters)

    def search_where(
        self, queries: Vectors, k: int, where: Where, *, ef_search: Count | None = None, probes: Count | None = None
    ) -> Ids:
        return self._search(queries, k, where.form, ef_search, probes)

    def _search(self, queries: Vectors, k: int, passing: Sql, ef_search: int | None, probes: int | None) -> Ids:
        nearest = f"SELECT id, embedding {self.operator} %b AS distance FROM {self.table} {passing.text}"
        nearest += f" ORDER BY 2 LIMIT {k:d}"
        select = f"SELECT id FROM ({nearest}) AS nearest"
        if self.method == "ivfflat":  # rows from further lists come out of order; "+ 0" makes the server sort again
            select += " ORDER BY distance + 0"

        def apply(_: object) -> None:
            if (probes if self.method == "hnsw" else ef_search) or (ef_search or 0) > MOST_EF_SEARCH:
                raise Unsupported(
                    f"pgvector's hnsw takes ef_search up to {MOST_EF_SEARCH}, and its ivfflat takes probes"
                )
            if self.method == "hnsw" and k > MOST_EF_SEARCH and not self.scans_on:
                raise Unsupported(f"k above {MOST_EF_SEARCH} needs pgvector 0.8")
            # As in other libraries, the list of candidates is never shorter than the answer.
            effort = min(max(ef_search or 40, k), MOST_EF_SEARCH)
            self._set(**{"hnsw.ef_search": effort, "ivfflat.probes": probes or 1})
            plan = self.server.execute(f"EXPLAIN {select}", [queries[0], *passing.parameters]).fetchall()
            if "_index on " not in str(plan):
                raise RuntimeError("PostgreSQL's planner does not use the index for this search")

        cursor = self.server.cursor()
        with self.effort.at((k, ef_search, probes), apply):
            cursor.executemany(select, ([query, *passing.parameters] for query in queries), returning=True)
        answers = []
        for _ in queries:
            answers.append([number for (number,) in cursor.fetchall()])
            cursor.nextset()
        return padded(answers, k)

    def _set(self, **settings: object) -> None:
        for name, value in settings.items():
            self.server.execute("SELECT set_config(%s, %s, false)", [name, str(value)])

    def memory_bytes(self) -> int:
        return self.server.execute("SELECT pg_total_relation_size(%s)", [self.table]).fetchone()[0]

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
