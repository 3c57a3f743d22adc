"""What a PACS is given to let us in."""

import base64
import contextlib
import ssl
from pathlib import Path

from ..errors import InvalidRequest
from ..util.schema import Strict
from ..util.textfiles import read_text


class Credentials(Strict):
    secret: str
    """A bearer token, or `Basic USER:PASSWORD`."""
    file: str | None = None
    """Where it came from. That is read for each request, so a token can be renewed meanwhile."""

    def header(self) -> str:
        secret = self.secret
        if self.file:
            with contextlib.suppress(OSError):  # on a cluster's worker, or while it is replaced
                secret = read_text(Path(self.file)).content.strip() or secret
        scheme, _, rest = secret.partition(" ")
        if scheme.lower() == "basic" and ":" in rest:
            return f"Basic {base64.b64encode(rest.encode()).decode()}"
        if not (secret.isascii() and secret.isprintable()):
            raise InvalidRequest("A token must be one line of ASCII characters.")
        return secret if scheme.lower() in ("basic", "bearer") else f"Bearer {secret}"


class Tls(Strict):
    """Paths of PEM files."""

    certificate: str | None = None
    key: str | None = None
    authority: str | None = None
    """Whose certificates to trust. A listener with one demands a certificate of each sender."""

    def context(self, listening: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if listening else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InvalidRequest(
                f"TLS needs certificates and an unencrypted key, as PEM: {error.strerror}."
            ) from error
        if listening and self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class Sender(Strict):
    """Who we are to the place that results go to."""

    credentials: Credentials | None = None
    title: str = "CONCEPTLENS"
    tls: Tls = Tls()
