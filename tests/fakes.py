"""Adapters whose cost, answers or faults are known."""

import ctypes
import hashlib
import mmap
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np


class Brute:
    metrics = ("euclidean",)

    def build(self, vectors, metric, threads):
        self.vectors = vectors

    def search(self, queries, k):
        return np.array([np.square(self.vectors - query).sum(axis=1).argsort(kind="stable")[:k] for query in queries])


class Sieve(Brute):
    def search_where(self, queries, k, where):
        ids = np.full((len(queries), k), -1)
        for row, query in zip(ids, queries, strict=True):
            order = np.square(self.vectors[where.ids] - query).sum(axis=1).argsort(kind="stable")[:k]
            row[: len(order)] = where.ids[order]
        return ids


class Heedless(Brute):
    def search_where(self, queries, k, where):
        return self.search(queries, k)


class Fixed(Brute):
    def search(self, queries, k, *, answer="0"):
        return np.tile([int(word) for word in answer.split()], (len(queries), 1))


class Sleeper:
    def build(self, vectors, metric, threads):
        pass

    def search(self, queries, k, *, each_call=0.0, each_query=0.0):
        if each_call or each_query:
            time.sleep(each_call + each_query * len(queries))
        return np.zeros((len(queries), k), int)


class Hoarder(Sleeper):
    def __init__(self, keep_mb=0, scratch_mb=0, how="heap"):
        self.keep, self.scratch, self.how = keep_mb * 10**6, scratch_mb * 10**6, how

    def build(self, vectors, metric, threads):
        scratch = np.ones(self.scratch, np.uint8)
        if self.how == "view":
            self.kept = vectors[1:]
        elif self.how == "small blocks":
            self.kept = [bytearray(b"x" * 50_000) for _ in range(self.keep // 50_000)]
        elif self.how == "file":
            with tempfile.TemporaryFile() as file:
                file.truncate(self.keep)
                self.kept = mmap.mmap(file.fileno(), 0)
        else:
            self.kept = np.ones(self.keep, np.uint8)
        del scratch


class Server(Sleeper):
    def memory_bytes(self):
        return 12_345


def misbehave(how):
    if how == "raise":
        raise KeyError("lost my keys")
    if how == "no memory":
        raise MemoryError
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        sys.exit(3)
    if how == "orphan":
        child = subprocess.Popen(["sleep", "600"])
        Path("orphan.pid").write_text(str(child.pid))
    if how in ("hang", "orphan"):
        time.sleep(600)
    if how == "flood":
        os.write(1, b"x" * 20_000_000)
    hoard = []
    while how == "eat" and len(hoard) < 100:
        hoard.append(np.ones(20_000_000, np.uint8))
        time.sleep(0.005)


class BadBuild(Brute):
    def __init__(self, how=""):
        self.how = how

    def build(self, vectors, metric, threads):
        misbehave(self.how)
        super().build(vectors, metric, threads)


class BadSearch(Brute):
    def search(self, queries, k, *, how=""):
        misbehave(how)
        ids = super().search(queries, k)
        return {"shape": ids[:, 1:], "range": ids + 10**6, "float": ids * 1.0, "none": None}.get(how, ids)


class Logged(Brute):
    """Notes each search setting in searches.txt, and waits while a file named after the setting exists."""

    def memory_bytes(self):
        """As a server it is never found busy, so the load of other tests cannot make it be measured again."""
        return 1

    def build(self, vectors, metric, threads):
        super().build(vectors, metric, threads)
        with Path("builds.txt").open("a") as file:
            print(len(vectors), os.getpid(), file=file)
        self.seen = set()

    def search(self, queries, k, *, step=0):
        if step not in self.seen:
            self.seen.add(step)
            with Path("searches.txt").open("a") as file:
                print(step, file=file)
        while Path(f"hold-{step}").exists():
            time.sleep(0.02)
        return super().search(queries, k)


class Tidy(BadBuild):
    """Holds a folder from the start of its build until it is closed."""

    def build(self, vectors, metric, threads):
        self.folder = tempfile.mkdtemp(prefix="held-", dir=".")
        super().build(vectors, metric, threads) if len(vectors) > 300 else Brute.build(self, vectors, metric, threads)

    def close(self):
        if hasattr(self, "folder"):
            Path(self.folder).rmdir()


class Metered(Brute):
    """Moves a made-up clock: by `cost` tenths of a millisecond a query, times a factor that differs with each build."""

    def __init__(self, cost=1.0, noise=0.0):
        self.cost, self.noise = cost, noise

    def build(self, vectors, metric, threads):
        super().build(vectors, metric, threads)
        with Path("builds.txt").open("a") as file:
            print(self.cost, file=file)
        earlier = Path("builds.txt").read_text().split().count(str(self.cost)) // 2 + (self.cost > 1)
        self.seconds = 1e-4 * self.cost * (1 + self.noise * (-1) ** earlier) * float(os.environ.get("FAKE_SLOWDOWN", 1))

    def search(self, queries, k):
        os.environ["FAKE_CLOCK"] = repr(float(os.environ["FAKE_CLOCK"]) + self.seconds * len(queries))
        return super().search(queries, k)


class Blabber(Brute):
    """Says all that it knows."""

    def __init__(self, url="", api_key="", fail=False, quiet=False):
        self.story = f"connecting to {url} with {api_key}, or else {os.environ['DATABASE_URL']}"
        self.story += f" by {os.environ['SERVICE_TOKEN']}; is {url.split(':')[-1].split('@')[0]} wrong?"
        self.fail, self.quiet = fail, quiet

    def build(self, vectors, metric, threads):
        if not self.quiet:
            print(self.story)
        if self.fail:
            raise ConnectionError(self.story)
        super().build(vectors, metric, threads)


class Moody(Brute):
    """Its build misbehaves as the file mood.txt says."""

    def build(self, vectors, metric, threads):
        if Path("mood.txt").exists():
            with Path("builds.txt").open("a") as file:
                print(len(vectors), file=file)
            misbehave(Path("mood.txt").read_text())
        super().build(vectors, metric, threads)


class Dial(Brute):
    """Finds `effort` percent of the neighbours, and takes time in proportion."""

    def search(self, queries, k, *, effort: int = 100):
        ids = super().search(queries, k)
        ids[:, k * effort // 100 :] = -1
        time.sleep(len(queries) * effort * 2e-6)
        return ids

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{"effort": [10, 50, 100]}]


class Skipper(Dial):
    """Its recall rises as its parameter falls."""

    def search(self, queries, k, *, skip: int = 1):
        return super().search(queries, k, effort=101 - skip)

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{"skip": [81, 41, 11, 1]}]


class Heavy(Dial):
    def build(self, vectors, metric, threads):
        super().build(vectors, metric, threads)
        self.ballast = np.ones(20_000_000, np.uint8)


class Picky(Dial):
    """Takes only the values that it proposes."""

    def search(self, queries, k, *, effort: int = 100):
        if effort not in (10, 50, 90, 100):
            raise ValueError("no such effort")
        return super().search(queries, k, effort=effort)

    @staticmethod
    def propose(rows, dimensions, metric, k):
        return [{"effort": [10, 50, 90, 100]}]


class Greedy(Brute):
    """Keeps four threads busy, whatever it was asked."""

    def search(self, queries, k):
        threads = [threading.Thread(target=hashlib.sha256, args=(bytes(20_000_000),)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return super().search(queries[:1], k).repeat(len(queries), axis=0)


class Changing:
    """Exact, with its own insert and delete. `fault` makes it break one promise."""

    metrics = ("euclidean",)

    def __init__(self, fault=""):
        self.fault = fault

    def build(self, vectors, metric, threads):
        self.rows = dict(enumerate(vectors))
        self.next_id = len(vectors)
        with Path("builds.txt").open("a") as log:
            log.write(f"{len(vectors)}\n")

    def insert(self, ids, vectors):
        assert ids.tolist() == list(range(self.next_id, self.next_id + len(vectors)))
        self.next_id += len(ids)
        if self.fault != "loses inserts":
            self.rows |= zip(ids.tolist(), vectors, strict=True)

    def delete(self, ids):
        if self.fault == "declines deletes":
            from nearbench import Unsupported

            raise Unsupported("not today")
        for number in ids.tolist() if self.fault != "keeps deleted" else ():
            self.rows.pop(number, None)

    def search(self, queries, k, *, keep=100):
        if keep < 0:
            raise ValueError("keep is negative")
        ids = np.array(list(self.rows), int)
        rows = np.array(list(self.rows.values())).reshape(len(ids), queries.shape[1])
        found = np.full((len(queries), k), -1)
        for answer, query in zip(found, queries, strict=True):
            nearest = ids[np.square(rows - query).sum(axis=1).argsort(kind="stable")[: min(k, keep)]]
            answer[: len(nearest)] = nearest
        return found


class SharingScratch(Brute):
    def search(self, queries, k):
        self.queries = queries
        time.sleep(0.0002)
        return super().search(self.queries, k)[[0] * len(queries) if len(self.queries) != len(queries) else slice(None)]


class SharingEffort(Brute):
    def search(self, queries, k, *, effort: int = 100):
        self.effort = effort
        time.sleep(0.0002)
        ids = super().search(queries, k)
        ids[:, self.effort :] = -1
        return ids


class Connected(Brute):
    """Only its clients may search from other threads. `every` makes one search in that many go wrong."""

    def __init__(self, every=0, how="raise"):
        self.every, self.how, self.calls = every, how, 0

    def client(self):
        with Path("workers.txt").open("a") as log:
            log.write(f"{os.getpid()}\n")
        return _Connection(self)

    def search(self, queries, k):
        assert threading.current_thread() is threading.main_thread() or not threading.current_thread().daemon
        return super().search(queries, k)


class _Connection:
    def __init__(self, index):
        self.index = index
        self._log("opened")

    def _log(self, event):
        with Path("connections.txt").open("a") as log:
            log.write(f"{event}\n")

    def search(self, queries, k):
        index = self.index
        index.calls += 1
        if index.every and index.calls % index.every == 0:
            if index.how == "raise":
                raise ConnectionError("lost")
            time.sleep(float(index.how))
        return Brute.search(index, queries, k)

    def close(self):
        self._log("closed")


class Saved(Brute):
    def __init__(self, token=""):
        pass

    def save(self, folder):
        np.save(folder / "rows.npy", self.vectors)

    def load(self, folder, metric, threads):
        self.vectors = np.load(folder / "rows.npy")
