"""Against a real Redis 8: set NEARBENCH_TEST_REDIS=1 and REDIS_URL, as .ci/run does. It must be a throwaway."""

import os
import subprocess

import psutil
import pytest
import redis

import nearbench
from conftest import COMMAND, need, wait_until

pytestmark = [pytest.mark.processes, pytest.mark.alone]


@pytest.fixture
def server():
    need(os.environ.get("NEARBENCH_TEST_REDIS"), "a Redis 8 at REDIS_URL")
    with redis.Redis.from_url(os.environ["REDIS_URL"]) as connection:
        connection.set("mine", 7)
        yield connection
        assert connection.getdel("mine") == b"7"


def test_a_run_reports_the_servers_size_and_leaves_only_what_was_there(server, experiment):
    results = nearbench.run(experiment({"name": "redis", "storage": "NOQUANT"}, source="digits", metric="cosine"))
    assert results.recall[0] > 0.99 and results.index_bytes[0] > 1258 * 64 * 4
    assert server.keys() == [b"mine"]


def test_the_key_goes_when_everything_is_killed(server, experiment):
    matrix = experiment({"name": "redis"}, source="uniform:200000x32", metric="cosine")
    with subprocess.Popen([*COMMAND, "run", matrix]) as run:
        wait_until(lambda: any(server.execute_command("VCARD", key) > 1000 for key in server.keys("nearbench:*")))
        assert all(server.ttl(key) > 0 for key in server.keys("nearbench:*"))
        for process in (*psutil.Process(run.pid).children(recursive=True), run):
            process.kill()
    wait_until(lambda: server.keys() == [b"mine"])


def test_it_never_makes_a_full_server_evict(server, experiment):
    server.config_set("maxmemory", server.info("memory")["used_memory"] + 500_000, "maxmemory-policy", "allkeys-lru")
    try:
        results = nearbench.run(experiment({"name": "redis"}, source="uniform:20000x32", metric="cosine"))
    finally:
        server.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    assert results.status[0] == "unsupported" and "maxmemory" in results.error[0]
