"""Who may ask, and who may write."""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

from starlette.datastructures import Headers

from ..errors import Forbidden, InvalidRequest, Unauthorized
from ..util.textfiles import read_text

_VARIABLE, _FILE_VARIABLE = "CONCEPTLENS_API_KEYS", "CONCEPTLENS_API_KEY_FILE"
_MADE_KEY_VARIABLE = "_CONCEPTLENS_MADE_KEY"
_ENTRY = re.compile(
    r"(?P<key>[!-~]{16,})(\s+(?P<role>predict|review|admin)(\s+(?P<name>.{1,80}))?)?"
)

Role = Literal["predict", "review", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""

NO_KEYS = (
    "Cases, real patches and all changes need API keys, and this server has none. Give it some with"
    f" {_VARIABLE} or {_FILE_VARIABLE}."
)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role


def _digest(key: str) -> bytes:
    """Digests have one length, so that comparing them tells nothing of a key's."""
    return hashlib.sha256(key.encode()).digest()


def read_keys(file: Path | None) -> dict[bytes, Caller]:
    """By each key's digest. An entry is `KEY`, `KEY ROLE` or `KEY ROLE NAME`.

    A source that is given and empty is an error, or a lost secret would open the server.
    """
    sources = {_VARIABLE: os.environ[_VARIABLE]} if _VARIABLE in os.environ else {}
    if not file and _FILE_VARIABLE in os.environ:
        raise InvalidRequest(f"{_FILE_VARIABLE} is empty. Name a file of keys, or unset it.")
    if file:
        try:
            sources[str(file)] = re.sub(r"(?m)^\s*#.*", "", read_text(file).content)
        except OSError as error:
            raise InvalidRequest(f"The key file {file} can't be read: {error.strerror}.") from error
    callers: dict[bytes, Caller] = {}
    for source, text in sources.items():
        entries = [entry.strip() for entry in re.split(r"[,\r\n]", text) if entry.strip()]
        for entry in entries or [""]:
            if not (found := _ENTRY.fullmatch(entry)):
                raise InvalidRequest(
                    f"{source} must hold API keys, separated by commas or lines, each of at least"
                    " 16 ASCII characters without spaces. After a key may come a role"
                    f" ({', '.join(ROLES)}) and a name. Make one with: openssl rand -hex 24"
                )
            digest = _digest(found["key"])
            role = cast(Role, found["role"] or "admin")
            caller = Caller(found["name"] or f"key {digest.hex()[:6]}", role)
            if callers.setdefault(digest, caller) != caller:
                raise InvalidRequest(f"{source} gives one key two different roles or names.")
    return callers


def make_key() -> str:
    """Make an admin's key for a server that was given none. Its workers inherit the key."""
    os.environ[_MADE_KEY_VARIABLE] = key = secrets.token_hex(24)
    return key


def made_key() -> str | None:
    return os.environ.get(_MADE_KEY_VARIABLE)


class Access:
    def __init__(self, callers: Mapping[bytes, Caller], made_key: str | None = None) -> None:
        self.needs_key = bool(callers)
        """With keys that were given, every route needs one. A made key guards only `need`."""
        self._callers = callers or (
            {_digest(made_key): Caller("local", "admin")} if made_key else {}
        )
        self.has_keys = bool(self._callers)

    def check_key(self, headers: Headers) -> Caller:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = _digest(key.strip())
        matches = [
            each for known, each in self._callers.items() if hmac.compare_digest(given, known)
        ]
        if not matches or scheme.lower() != "bearer":
            where = "" if self.needs_key else " The server printed one in the page's address."
            raise Unauthorized(
                f"Send a valid API key in the header Authorization: Bearer KEY.{where}"
            )
        return matches[0]

    def need(self, role: Role, headers: Headers) -> Caller:
        """Return the caller of a route that gives patients' data or changes something.

        Only a key counts. Behind a proxy, every request seems to come from this computer.
        """
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise Forbidden("Another web site can't do this.")
        if not self.has_keys:
            raise Forbidden(NO_KEYS)
        caller = self.check_key(headers)
        if ROLES.index(caller.role) < ROLES.index(role):
            raise Forbidden(f"This needs a key with the role {role}. Yours has {caller.role}.")
        return caller
