"""The container's health check: `python -m conceptlens.server.probe [PORT]`."""

import http.client
import ssl
import sys
from contextlib import closing, suppress


def is_ready(port: int) -> bool:
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the certificate names another host
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    for connection in (
        http.client.HTTPConnection("127.0.0.1", port, timeout=5),
        http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=unverified),
    ):
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    return False


if __name__ == "__main__":
    sys.exit(not is_ready(int(sys.argv[1]) if sys.argv[1:] else 3000))
