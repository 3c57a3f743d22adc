"""Who may ask, and who may write."""

import hashlib
import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args
from urllib.parse import urlsplit

import psutil
from starlette.datastructures import Headers

from ..addresses import is_loopback
from ..errors import Forbidden, InvalidRequest, Unauthorized
from ..textfiles import read_text

_VARIABLE, _FILE_VARIABLE = "CONCEPTLENS_API_KEYS", "CONCEPTLENS_API_KEY_FILE"
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_ENTRY = re.compile(
    r"(?P<key>[!-~]{16,})(\s+(?P<role>predict|review|admin)(\s+(?P<name>.{1,80}))?)?"
)

Role = Literal["predict", "review", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""

CASES_NEED_KEYS = "Cases are patients' data. On any address but loopback they need API keys."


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


def listens_on_loopback() -> bool:
    """BentoML hands a worker its socket, and doesn't say which address that is bound to."""
    sockets = psutil.Process().net_connections("tcp")
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr]
    return bool(hosts) and all(map(is_loopback, hosts))


class Access:
    def __init__(self, callers: Mapping[bytes, Caller], on_loopback: bool) -> None:
        self._callers = callers
        self.needs_key = bool(callers)
        self.on_loopback = on_loopback

    def check_key(self, headers: Headers) -> Caller:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = _digest(key.strip())
        matches = [
            each for known, each in self._callers.items() if hmac.compare_digest(given, known)
        ]
        if not matches or scheme.lower() != "bearer":
            raise Unauthorized("Send a valid API key in the header Authorization: Bearer KEY.")
        return matches[0]

    def need(self, role: Role, headers: Headers) -> Caller:
        """For what goes beyond predicting: names, cases and versions."""
        try:
            # The Host header is checked too: a site can point its own name at 127.0.0.1.
            local = is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname)
            own_site = _is_from_own_site(headers)
        except ValueError:
            local = own_site = False
        if not own_site:
            raise Forbidden("Another web site can't do this.")
        if self.needs_key:
            caller = self.check_key(headers)
            if ROLES.index(caller.role) < ROLES.index(role):
                raise Forbidden(f"This needs a key with the role {role}. Yours has {caller.role}.")
            return caller
        if not (local and self.on_loopback) or any(name in headers for name in _PROXY_HEADERS):
            raise Forbidden(
                "Without API keys, this can be done only on a server that listens on loopback,"
                " from its own computer."
            )
        return Caller("local", "admin")


def _is_from_own_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS or to localhost. Programs send no Origin."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] in ("same-origin", "none")
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return "origin" not in headers or urlsplit(headers["origin"]).netloc in hosts
