"""Sending by C-STORE, and what both ends of an association share."""

import logging
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote, urlsplit

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.events import Event

from ..errors import InvalidRequest
from . import ServerUnusable
from .credentials import Tls

CONNECT_SECONDS = 10
_ASSOCIATION_SECONDS = 30
_ANSWER_SECONDS = 300  # for the answer to a C-STORE, and for an association to lie idle
_UNCOMPRESSED = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_OUT_OF_RESOURCES = range(0xA700, 0xA800)
_WARNINGS = range(0xB000, 0xC000)


def new_entity(title: str) -> AE:
    """One that logs nothing: pynetdicom's messages hold UIDs and patients' tags."""
    _config.LOG_HANDLER_LEVEL = "none"
    logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)
    entity = AE(check_title(title))
    entity.connection_timeout = CONNECT_SECONDS
    entity.acse_timeout = _ASSOCIATION_SECONDS
    entity.dimse_timeout = entity.network_timeout = _ANSWER_SECONDS
    return entity


def without_delay(event: Event) -> None:
    """For a new connection. Or each small message would wait 40 ms for the last one's receipt."""
    if (link := event.assoc.dul.socket) and link.socket:
        link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def check_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title) or not title.strip():
        raise InvalidRequest(f"{title!r} is no AE title: 1 to 16 ASCII characters, without a \\.")
    return title.strip()


@dataclass(frozen=True)
class Address:
    title: str
    host: str
    port: int
    secure: bool

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            if parts.username and parts.hostname and parts.port and parts.path in ("", "/"):
                title = check_title(unquote(parts.username))
                return cls(title, parts.hostname, parts.port, parts.scheme == "dicoms")
        except ValueError:
            pass
        raise InvalidRequest("Write a DICOM node as dicom://AE@HOST:PORT, or dicoms:// for TLS.")


class DicomNode:
    def __init__(self, url: str, own_title: str, tls: Tls) -> None:
        self._url = url
        self._address = Address.parse(url)
        self._tls = (tls.context(False), self._address.host) if self._address.secure else None
        self._entity = new_entity(own_title)
        for sop_class in (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage):
            self._entity.add_requested_context(sop_class, _UNCOMPRESSED)
        self._entity.add_requested_context(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit)

    def _lacks_the_class(self, result: Dataset) -> str:
        sop_class = result.SOPClassUID
        return f"{self._url} doesn't accept the SOP class {sop_class.name} ({sop_class})."

    def store(self, results: Sequence[Dataset]) -> list[str | None]:
        """A node that takes no JPEG gets the plain pixels."""
        address = self._address
        association = self._entity.associate(
            address.host,
            address.port,
            ae_title=address.title,
            tls_args=self._tls,
            evt_handlers=[(evt.EVT_CONN_OPEN, without_delay)],
        )
        if association.is_rejected:
            raise ServerUnusable(f"{self._url} rejects us. Check both AE titles.")
        if association.rejected_contexts and not association.accepted_contexts:
            return [self._lacks_the_class(result) for result in results]
        if not association.is_established:
            raise ServerUnusable(f"{self._url} is away.")
        try:
            accepted = {
                (context.abstract_syntax, context.transfer_syntax[0].is_compressed)
                for context in association.accepted_contexts
            }
            refusals: list[str | None] = []
            for result in results:
                compressed = result.file_meta.TransferSyntaxUID.is_compressed
                if compressed and (result.SOPClassUID, True) not in accepted:
                    result.decompress(generate_instance_uid=False)
                    compressed = False
                if (result.SOPClassUID, compressed) not in accepted:
                    refusals.append(self._lacks_the_class(result))
                    continue
                status = association.send_c_store(result).get("Status")
                if status is None or status in _OUT_OF_RESOURCES:
                    raise ServerUnusable(f"{self._url} stopped answering, or is out of resources.")
                is_stored = status == 0 or status in _WARNINGS
                refusals.append(
                    None if is_stored else f"{self._url} answered with the status {status:04X}."
                )
            return refusals
        except RuntimeError as error:  # pynetdicom's, for an association that has ended
            raise ServerUnusable(f"{self._url} broke off.") from error
        finally:
            association.release()
