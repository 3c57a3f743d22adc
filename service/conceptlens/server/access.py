"""Who may ask, and who may write."""

import hashlib
import hmac
import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from starlette.datastructures import Headers

from ..errors import Forbidden, InvalidRequest, Unauthorized
from ..textfiles import read_text

_VARIABLE, _FILE_VARIABLE = "CONCEPTLENS_API_KEYS", "CONCEPTLENS_API_KEY_FILE"
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_KEY = re.compile(r"[!-~]{16,}")


def read_keys(file: Path | None) -> list[str]:
    """A source that is given and empty is an error, or a lost secret would open the server."""
    sources = {_VARIABLE: os.environ[_VARIABLE]} if _VARIABLE in os.environ else {}
    if not file and _FILE_VARIABLE in os.environ:
        raise InvalidRequest(f"{_FILE_VARIABLE} is empty. Name a file of keys, or unset it.")
    if file:
        try:
            sources[str(file)] = re.sub(r"(?m)^\s*#.*", "", read_text(file).content)
        except OSError as error:
            raise InvalidRequest(f"The key file {file} can't be read: {error.strerror}.") from error
    keys = []
    for source, text in sources.items():
        found = [key.strip() for key in re.split(r"[,\r\n]", text) if key.strip()]
        if not found or not all(map(_KEY.fullmatch, found)):
            raise InvalidRequest(
                f"{source} must hold API keys, separated by commas or lines, each of at least 16"
                " ASCII characters without spaces. Make one with: openssl rand -hex 24"
            )
        keys += found
    return keys


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def listens_on_loopback() -> bool:
    """BentoML hands a worker its socket, and doesn't say which address that is bound to."""
    sockets = psutil.Process().net_connections("tcp")
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr]
    return bool(hosts) and all(map(is_loopback, hosts))


class Access:
    def __init__(self, keys: Sequence[str], on_loopback: bool) -> None:
        # Digests have one length, so that comparing them tells nothing of a key's.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]
        self.needs_key, self.on_loopback = bool(keys), on_loopback

    def check_key(self, headers: Headers) -> None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = hashlib.sha256(key.strip().encode()).digest()
        matches = sum(hmac.compare_digest(given, digest) for digest in self._digests)
        if not matches or scheme.lower() != "bearer":
            raise Unauthorized("Send a valid API key in the header Authorization: Bearer KEY.")

    def check_write(self, headers: Headers) -> None:
        try:
            # The Host header is checked too: a site can point its own name at 127.0.0.1.
            local = is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname)
            own_site = _is_from_own_site(headers)
        except ValueError:
            local = own_site = False
        if not own_site:
            raise Forbidden("Another web site can't change names.")
        proxied = any(name in headers for name in _PROXY_HEADERS)
        if not self.needs_key and (proxied or not local or not self.on_loopback):
            raise Forbidden(
                "Without API keys, names can be changed only on a server that listens on"
                " loopback, from its own computer."
            )


def _is_from_own_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS or to localhost. Programs send no Origin."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] in ("same-origin", "none")
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return "origin" not in headers or urlsplit(headers["origin"]).netloc in hosts
