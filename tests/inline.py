"""A worker that runs inside the test's process, for the tests of logic. It has no limits, and is never busy."""

import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

from nearbench.running.process import read_reply
from nearbench.worker.bench import Bench
from nearbench.worker.inventory import Inventory

ONE_AT_A_TIME = threading.Lock()


class InlineWorker:
    log = ""

    def __init__(self, threads=None, max_memory=None, inputs=None, on_wait=None, secrets=(), environment=None, blas=""):
        assert not environment, "an environment needs a real process"
        self.bench, self.alive, self.secrets = Bench(None, inputs), True, set(secrets)

    def call(self, request, arguments, reply, patience):
        with ONE_AT_A_TIME:
            return read_reply(reply, self.bench.answer(request, arguments), self.secrets)

    def check_memory(self, resident):
        pass

    def stop(self):
        self.alive = False
        self.bench.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def inline_workers():
    patches = {
        "nearbench.running.session.Worker": InlineWorker,
        "nearbench.running.catalog.Worker": InlineWorker,
        "nearbench.running.checks.Worker": InlineWorker,
        # This process has imported far more than a worker would, and its descriptions must not be cached.
        "nearbench.worker.bench.take_inventory": lambda *_: Inventory(),
        "nearbench.worker.describe.take_inventory": lambda *_: None,
        "nearbench.running.catalog.read_cached": lambda _: None,  # a real worker's would give points other keys
        "os.fsync": lambda _: None,  # it only matters when the power fails
        "nearbench.worker.cpu.CpuMeter.others_were_busy": lambda _: False,
    }
    with ExitStack() as stack:
        for target, stand_in in patches.items():
            stack.enter_context(mock.patch(target, stand_in))
        yield
