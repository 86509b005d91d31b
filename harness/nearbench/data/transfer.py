"""One download, which is tried again after a passing fault, and resumed where it was cut."""

import socket
import ssl
import time
from pathlib import Path
from typing import IO

import requests

from nearbench import __version__
from nearbench.base.progress import progress

_ATTEMPTS = 5  # in a row that get no further
FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def _innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def cause_of(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    kinds = {
        requests.exceptions.SSLError: "the TLS connection failed",
        requests.exceptions.ProxyError: "the proxy failed",
        requests.exceptions.ChunkedEncodingError: "the transfer was cut",
        requests.Timeout: "the server did not answer in time",
        requests.ConnectionError: "there is no connection",
    }
    for kind, cause in kinds.items():
        if isinstance(error, kind):
            return f"{cause} ({_innermost(error)})"
    return str(error)


def _may_pass(error: requests.RequestException) -> bool:
    if error.response is not None:
        return error.response.status_code in _PASSING_STATUSES
    # A name that does not resolve, a refused connection and a bad certificate stay as they are.
    inner = _innermost(error)
    return not isinstance(inner, socket.gaierror | ConnectionRefusedError | ssl.SSLCertVerificationError | ValueError)


class _Transfer:
    def __init__(self, url: str, file: IO[bytes], name: str) -> None:
        self._url = url
        self._file = file
        self._name = name
        self._version: str | None = None  # so that the rest is of the same file as the start

    def fetch_rest(self) -> None:
        headers = {"User-Agent": f"nearbench/{__version__}", "Accept-Encoding": "identity"}
        if done := self._file.tell():
            headers["Range"] = f"bytes={done}-"
            if self._version:
                headers["If-Range"] = self._version
        with requests.get(self._url, headers=headers, stream=True, timeout=20) as reply:
            reply.raise_for_status()
            if reply.status_code != requests.codes.partial_content:
                self._file.seek(0)
                self._file.truncate()
                self._version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
            with progress.task(int(reply.headers.get("Content-Length", 0))) as task:
                task.begin(f"downloading {self._name}")
                for piece in reply.iter_content(1 << 16):
                    task.advance(self._file.write(piece))


def transfer(url: str, target: Path, name: str) -> None:
    with target.open("wb") as file:
        download = _Transfer(url, file, name)
        furthest = 0
        failures = 0
        while True:
            try:
                return download.fetch_rest()
            except requests.RequestException as error:
                failures = 1 if file.tell() > furthest else failures + 1
                furthest = max(furthest, file.tell())
                if failures == _ATTEMPTS or not _may_pass(error):
                    raise
                asked = error.response.headers.get("Retry-After", "") if error.response is not None else ""
                pause_s = int(asked) if asked.isdigit() else FIRST_PAUSE_S * 2 ** (failures - 1)
                progress.say(f"{name}: {cause_of(error)}; trying again")
                time.sleep(min(pause_s, _LONGEST_PAUSE_S))
