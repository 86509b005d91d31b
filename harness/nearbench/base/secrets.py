"""Keeping passwords and keys out of everything that nearbench shows or stores.

A secret is the value of a parameter or an environment variable that is named like one, or the password
inside an address or a connection string.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_SECRET_WORDS = (
    r"passw(?:or)?d|passphrase|secret|token|credentials?|authorization"
    r"|(?:api|access|account|auth|private|secret|license|service|master|admin)[-_]?key"
)
_SECRET_PARAMETER = re.compile(rf".*(?:{_SECRET_WORDS})|(?:.*_)?(?:pass|pwd|pw|auth)|key", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(rf".*(?:{_SECRET_WORDS}|_pass|_pwd|_key)|.*(?:password|secret|api_key).*", re.IGNORECASE)
# In each, the group `secret` is the part to hide.
_EMBEDDED = (
    re.compile(r"://[^\s:/]*:(?P<secret>[^\s'\"]+)@"),
    re.compile(rf"(?:{_SECRET_WORDS}|\bpwd)\s*=\s*(?P<secret>'[^']+'|\"[^\"]+\"|[^\s&;'\",)]+)", re.IGNORECASE),
    re.compile(r"\bBearer\s+(?P<secret>[\w.~+/=-]{8,})"),
)
# A shorter secret is hidden only where it stands as a word, and a shorter variable, such as "true", is none.
_SHORT = 6


def _embedded(text: str) -> Iterator[str]:
    for pattern in _EMBEDDED:
        for found in pattern.finditer(text):
            yield found["secret"].strip("'\"")


def _is_secret(name: str, value: Any) -> bool:
    is_plain = isinstance(value, str | int) and not isinstance(value, bool)
    return is_plain and value != "" and _SECRET_PARAMETER.fullmatch(name) is not None


def secrets_in(value: Any, name: str = "") -> list[str]:
    """In parameters, at any depth."""
    if isinstance(value, Mapping):
        return [secret for key, item in value.items() for secret in secrets_in(item, str(key))]
    if isinstance(value, list | tuple):
        return [secret for item in value for secret in secrets_in(item, name)]
    whole = [str(value)] if _is_secret(name, value) else []
    return [*whole, *_embedded(value)] if isinstance(value, str) else whole


def hide_params(value: Any, name: str = "", mark: str = HIDDEN) -> Any:
    """A copy with `mark` in place of each secret."""
    if isinstance(value, Mapping):
        return {key: hide_params(item, str(key), mark) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hide_params(item, name, mark) for item in value]
    if _is_secret(name, value):
        return mark
    return _hide_embedded(value, mark) if isinstance(value, str) else value


def _hide_embedded(text: str, mark: str) -> str:
    def hide(found: re.Match[str]) -> str:
        return text[found.start() : found.start("secret")] + mark + text[found.end("secret") : found.end()]

    for pattern in _EMBEDDED:
        text = pattern.sub(hide, text)
    return text


def _secrets_in_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        if len(value) >= _SHORT and _SECRET_VARIABLE.fullmatch(name):
            yield value
        yield from _embedded(value)


def hide_text(text: str, known: Iterable[str] = ()) -> str:
    """For an error or a log, which may quote the `known` secrets or any in the environment."""
    forms = set()
    for secret in (*known, *_secrets_in_environment()):
        forms.update([secret, unquote(secret), repr(secret)[1:-1]])
    for form in sorted(forms - {""}, key=len, reverse=True):
        pattern = re.escape(form) if len(form) >= _SHORT else rf"(?<!\w){re.escape(form)}(?!\w)"
        text = re.sub(pattern, HIDDEN, text)
    return _hide_embedded(text, HIDDEN)


def for_hashing(params: Mapping[str, Any]) -> list[Any]:
    """What stands for `params` in a stored hash. It changes with their secrets, but is too slow to guess them from."""
    return [hide_params(params), [_stretched(secret) for secret in sorted(secrets_in(params))]]


@cache
def _stretched(secret: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"nearbench", 600_000).hex()
