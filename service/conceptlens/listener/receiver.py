"""The DICOM node: C-ECHO and C-STORE."""

import ssl
import threading
from collections.abc import Sequence
from socketserver import BaseServer
from typing import Any, cast
from weakref import WeakKeyDictionary

from pydicom import uid
from pynetdicom import Association, build_context, evt
from pynetdicom.events import Event
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    Verification,
    register_uid,
    uid_to_service_class,
)
from pynetdicom.transport import ThreadedAssociationServer

from ..dicom.credentials import Sender
from ..dicom.dimse import CONNECT_SECONDS, check_title, new_entity, without_delay
from ..errors import InvalidRequest, MachineFault
from ..limits import MAX_BYTES
from ..util.addresses import free_address, is_loopback
from ..util.logs import log
from .inbox import Inbox
from .metrics import ListenerMetrics

# Of those that a sender offers together, the first is taken. So none is asked to lose detail.
TRANSFER_SYNTAXES: list[str | uid.UID] = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
]
_SUCCESS, _OUT_OF_RESOURCES = 0x0000, 0xA700
_MOST_ASSOCIATIONS = 16
_PDU_BYTES = 2**20
_MOST_UNKNOWN_CLASSES = 1000


class _Server(ThreadedAssociationServer):
    """Shakes hands for TLS in each connection's own thread, so a silent one holds up no other."""

    daemon_threads = True
    tls: ssl.SSLContext | None = None

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        if self.tls:
            try:
                request.settimeout(CONNECT_SECONDS)
                request = self.tls.wrap_socket(request, server_side=True)
                request.settimeout(None)
            except OSError as error:
                cause = getattr(error, "reason", None) or type(error).__name__
                log("warning", "A TLS handshake failed.", cause=cause)
                request.close()
                return
        super().process_request_thread(request, client_address)


class Receiver:
    def __init__(
        self,
        host: str,
        port: int,
        identity: Sender,
        allowed: Sequence[str],
        metrics: ListenerMetrics,
    ) -> None:
        """Check the settings and take the port. Nobody is answered before `start`."""
        self._metrics = metrics
        self._unfinished: WeakKeyDictionary[Association, int] = WeakKeyDictionary()
        """The bytes of the message that each association is sending."""
        self._unknown_classes = 0
        self._thread: threading.Thread | None = None
        address = free_address(host, port)
        if not (allowed or is_loopback(address)):
            raise InvalidRequest(f"To listen on {host}, name each sender with --allow AE.")
        tls = identity.tls.context(True) if identity.tls.certificate else None
        self._entity = entity = new_entity(identity.title)
        entity.require_called_aet = True
        entity.require_calling_aet = [check_title(title) for title in allowed]
        entity.maximum_associations = _MOST_ASSOCIATIONS
        entity.maximum_pdu_size = _PDU_BYTES
        entity.add_supported_context(Verification)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, without_delay),
            (evt.EVT_REQUESTED, self._support_what_is_offered),
            (evt.EVT_ACCEPTED, self._tell_of_rejected_classes),
            (evt.EVT_REJECTED, self._rejected),
            (evt.EVT_DATA_RECV, self._count),
            (evt.EVT_DIMSE_RECV, lambda event: self._unfinished.pop(event.assoc, None)),
        ]
        server = entity.make_server((address, port), evt_handlers=handlers, server_class=_Server)
        self._server = cast(_Server, server)
        self._server.tls = tls

    def start(self, inbox: Inbox) -> None:
        self._server.bind(evt.EVT_C_STORE, lambda event: self._store(inbox, event))
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            BaseServer.shutdown(self._server)  # pynetdicom's own is for the servers that it starts
        self._entity.shutdown()
        self._server.server_close()

    def _is_for_storage(self, sop_class: uid.UID) -> bool:
        """An unknown class counts, for a retired or private one may hold images."""
        service = uid_to_service_class(sop_class)
        may_hold_images = (
            sop_class.is_private or "Storage" in sop_class.name or not sop_class.keyword
        )
        if (
            service is ServiceClass
            and may_hold_images
            and self._unknown_classes < _MOST_UNKNOWN_CLASSES
        ):
            self._unknown_classes += 1
            register_uid(
                sop_class, f"OfferedStorage_{sop_class.encode().hex()}", StorageServiceClass
            )
            return True
        return service is StorageServiceClass

    def _support_what_is_offered(self, event: Event) -> None:
        offered = {each.abstract_syntax for each in event.assoc.requestor.requested_contexts}
        event.assoc.acceptor.supported_contexts = [
            build_context(Verification),
            *(
                build_context(each, TRANSFER_SYNTAXES)
                for each in offered
                if each and self._is_for_storage(each)
            ),
        ]

    def _tell_of_rejected_classes(self, event: Event) -> None:
        rejected = {each.abstract_syntax: each.status for each in event.assoc.rejected_contexts}
        for accepted in event.assoc.accepted_contexts:
            rejected.pop(accepted.abstract_syntax, None)
        if rejected:
            self._metrics.rejected_contexts.inc(len(rejected))
            names = [
                f"{each.name if each and each.keyword else 'A private class'}: {why}"
                for each, why in rejected.items()
            ]
            log("warning", "Some SOP classes that a sender offered were rejected.", classes=names)

    def _rejected(self, event: Event) -> None:
        self._metrics.rejected.inc()
        log("warning", "An association was rejected: for its AE titles, or for too many at once.")

    def _count(self, event: Event) -> None:
        """A message is held in memory, so one past the limit ends its association at once."""
        size = self._unfinished.get(event.assoc, 0) + len(event.data)
        self._unfinished[event.assoc] = size
        if size > MAX_BYTES + _PDU_BYTES and event.assoc.dul.socket:
            self._metrics.arrivals.labels("too_large").inc()
            event.assoc.dul.socket.close()

    def _store(self, inbox: Inbox, event: Event) -> int:
        try:
            inbox.put(event.encoded_dataset())
        except (OSError, MemoryError, MachineFault):
            self._metrics.arrivals.labels("out_of_resources").inc()
            log("error", "An image was turned away: the store's disk is short, or fails.")
            return _OUT_OF_RESOURCES
        self._metrics.arrivals.labels("accepted").inc()
        return _SUCCESS
