"""A key of our own on a shared server. It goes when this process does.

Run as a module, this removes the key that the environment names.
"""

import os
import sys
import threading
import time
import uuid
from contextlib import suppress

import redis

from nearbench import Janitor, Unsupported

# If the whole machine dies, the server drops the key after this long.
LIFE_S = 600


class OwnKey:
    def __init__(self, url: str) -> None:
        self.server: redis.Redis = redis.Redis.from_url(url, socket_connect_timeout=10, socket_timeout=None)
        self.server.ping()
        self.name = f"nearbench:{uuid.uuid4().hex}"
        # The address may hold a password, so it stays off the command line.
        variables = {"REDIS_URL": url, "NEARBENCH_KEY": self.name, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._janitor = Janitor([sys.executable, "-Pm", __name__], variables)
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def check_room(self, needed: int) -> None:
        """A full server may make room by evicting other people's keys."""
        memory = self.server.info("memory")
        if memory["maxmemory"] and memory["used_memory"] + needed > memory["maxmemory"]:
            raise Unsupported(f"this Redis has no room for {needed:,} more bytes under its maxmemory")

    def renew(self) -> None:
        self.server.expire(self.name, LIFE_S)

    def _keep_alive(self) -> None:
        while not self._closed.wait(LIFE_S / 10):
            with suppress(redis.RedisError):
                self.renew()

    def close(self) -> None:
        self._closed.set()
        with self.server:
            self.server.unlink(self.name)
        self._janitor.dismiss()


if __name__ == "__main__":
    server = redis.Redis.from_url(os.environ["REDIS_URL"], socket_connect_timeout=10)
    # Writes that were on their way when the owner died can make the key again.
    while server.unlink(os.environ["NEARBENCH_KEY"]):
        time.sleep(0.5)
