"""Against a real PostgreSQL: set NEARBENCH_TEST_POSTGRES=1 and the PG* variables, as .ci/run does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psycopg
import pytest

import nearbench
from conftest import COMMAND, need, wait_until
from filtered import assert_filters_natively
from oracle import awkward

pytestmark = pytest.mark.processes


@pytest.fixture
def server():
    need(os.environ.get("NEARBENCH_TEST_POSTGRES"), "a PostgreSQL with pgvector")
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("SELECT pg_advisory_lock(1)")  # these tests count the server's tables, so they take turns
        yield connection


def our_tables(server):
    ours = "relname LIKE 'nearbench%' AND relkind = 'r' AND relpersistence <> 'p'"
    return server.execute(f"SELECT count(*) FROM pg_class WHERE {ours}").fetchone()[0]


@pytest.mark.parametrize("params", [{}, {"method": "ivfflat", "lists": 4}])
def test_it_keeps_every_promise(server, params):
    nearbench.check("pgvector", **params)


def test_a_run_reports_the_servers_size_and_touches_nothing_else(server, experiment):
    server.execute("CREATE TABLE nearbench AS SELECT 7 AS mine")
    try:
        indexes = (
            {"name": "pgvector", "ef_search": 100},
            {"name": "pgvector", "method": "ivfflat", "lists": 8, "probes": [1, 8]},
        )
        results = nearbench.run(experiment(*indexes, {"name": "pgvector", "lists": 8}, source="digits"))
        assert server.execute("SELECT * FROM nearbench").fetchall() == [(7,)]
    finally:
        server.execute("DROP TABLE nearbench")
    assert results.status.tolist() == ["ok", "ok", "ok", "unsupported"]
    assert results.recall[0] > 0.99 and results.recall[1] < results.recall[2] == 1
    assert (results.index_bytes[:3] > 2 * 1258 * 64 * 4).all() and results.memory_method[0] == "server"
    wait_until(lambda: not our_tables(server))


@pytest.mark.parametrize("params", [{}, {"method": "ivfflat", "lists": 100}])
@pytest.mark.parametrize("k", [100, 1100])
def test_answers_are_full_and_in_order(server, params, k):
    vectors, queries = awkward("gaussian", 3000, 8, 5)
    with nearbench.create("pgvector", **params) as index:
        index.build(vectors)
        ids = index.search(queries, k)
    assert ids.min() >= 0 and (np.diff(np.linalg.norm(vectors[ids] - queries[:, None], axis=2)) > -1e-5).all()


@pytest.mark.parametrize("setting", ["1MB", "2GB"])
def test_memory_is_raised_as_the_build_needs_and_never_lowered(server, monkeypatch, setting):
    monkeypatch.setenv("PGOPTIONS", f"-c maintenance_work_mem={setting}")
    with nearbench.create("pgvector", method="ivfflat", lists=1024) as index:
        index.build(awkward("gaussian", 30_000, 4, 0)[0])
        (now,) = index.adapter.server.execute("SHOW maintenance_work_mem").fetchone()
    assert (now == setting) == (setting == "2GB")


def test_wide_rows_are_stored_in_half_precision(server):
    vectors = awkward("gaussian", 60, 3072, 0)[0]
    with nearbench.create("pgvector") as index:
        index.build(vectors, "cosine")
        assert index.search(vectors[:9], 1).ravel().tolist() == list(range(9))


def test_bits_are_stored_as_bits(server):
    bits = np.random.default_rng(0).random((200, 77)) < 0.5
    with nearbench.create("pgvector", method="ivfflat", lists=1) as index:
        index.build(bits, "hamming")
        assert index.search(bits[:9], 1).ravel().tolist() == list(range(9))


def test_it_filters_on_its_own_columns(server):
    assert_filters_natively({"name": "pgvector", "ef_search": 200})


def test_the_table_goes_when_the_run_is_killed(server, experiment):
    run = subprocess.Popen(
        [
            *COMMAND,
            "run",
            experiment({"name": "pgvector", "ef_construction": 999}, source="uniform:200000x32"),
        ]
    )
    building = "SELECT count(*) FROM pg_stat_progress_create_index WHERE tuples_done > 1000"
    wait_until(lambda: server.execute(building).fetchone()[0])
    run.kill()
    run.wait()
    wait_until(lambda: not our_tables(server))


def test_clients_have_their_own_connections_to_a_table_that_goes_when_the_owner_is_killed(server):
    program = """if True:
        import numpy, nearbench
        index = nearbench.create("pgvector")
        index.build(numpy.eye(5))
        clients = [index.client() for _ in range(3)]
        print([client.search(numpy.eye(5)[3:4], 1).item() for client in clients], flush=True)
        print(len({each.adapter.server.info.backend_pid for each in (index, *clients)}), flush=True)
        input()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert [owner.stdout.readline(), owner.stdout.readline()] == [b"[3, 3, 3]\n", b"4\n"]
        assert our_tables(server) == 1
        owner.kill()
    wait_until(lambda: not our_tables(server))


def test_it_runs_under_updates_and_load(server, experiment):
    workloads = [{"kind": "updates", "runbook": "replace"}, {"kind": "load", "clients": 3, "p99": "10s"}]
    path = experiment({"name": "pgvector", "ef_search": 100}, source="digits", workload=workloads, search_time=2)
    results = nearbench.run(path)
    assert (results.recall > 0.98).all() and results.update_method[0] == "native" and results.load_qps[1] > 0
    wait_until(lambda: not our_tables(server))


@pytest.mark.parametrize("right", [True, False])
def test_no_password_is_written_anywhere(server, experiment, monkeypatch, right):
    if not right:
        monkeypatch.setenv("PGPASSWORD", "not-the-password")
    Path("chatty.py").write_text(
        "import os\nfrom nearbench_adapters.pgvector import Pgvector\nprint('using', os.environ['PGPASSWORD'])\n"
    )
    row = nearbench.run(experiment({"name": "chatty.py:Pgvector"})).iloc[0]
    assert row.status == ("ok" if right else "failed") and "using ***" in Path("results/matrix", row.log).read_text()
    secret = os.environ["PGPASSWORD"].encode()
    assert not [file for file in Path("results").rglob("*.*") if secret in file.read_bytes()]
