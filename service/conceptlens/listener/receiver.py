"""The DICOM node: C-ECHO and C-STORE."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from pydicom import uid
from pynetdicom import AllStoragePresentationContexts, Association, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from ..addresses import free_address, is_loopback
from ..dicom.credentials import Sender
from ..dicom.dimse import check_title, new_entity, without_delay
from ..errors import InvalidRequest, MachineFault
from ..limits import MAX_BYTES
from ..logs import log
from .inbox import Inbox
from .metrics import ListenerMetrics

# Of those that a sender offers together, the first is taken. So none is asked to lose detail.
TRANSFER_SYNTAXES = [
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


class Receiver:
    def __init__(self, inbox: Inbox, metrics: ListenerMetrics) -> None:
        self._inbox = inbox
        self._metrics = metrics
        self._unfinished: WeakKeyDictionary[Association, int] = WeakKeyDictionary()
        """The bytes of the message that each association is sending."""

    def start(
        self, host: str, port: int, identity: Sender, allowed: Sequence[str]
    ) -> ThreadedAssociationServer:
        address = free_address(host, port)
        if not (allowed or is_loopback(address)):
            raise InvalidRequest(f"To listen on {host}, name each sender with --allow AE.")
        entity = new_entity(identity.title)
        entity.require_called_aet = True
        entity.require_calling_aet = [check_title(title) for title in allowed]
        entity.maximum_associations = _MOST_ASSOCIATIONS
        entity.maximum_pdu_size = _PDU_BYTES
        entity.add_supported_context(Verification)
        for context in AllStoragePresentationContexts:
            assert context.abstract_syntax
            entity.add_supported_context(context.abstract_syntax, TRANSFER_SYNTAXES)
        server = entity.start_server(
            (address, port),
            block=False,
            ssl_context=identity.tls.context(True) if identity.tls.certificate else None,
            evt_handlers=[
                (evt.EVT_C_STORE, self._store),
                (evt.EVT_CONN_OPEN, without_delay),
                (evt.EVT_DATA_RECV, self._count),
                (evt.EVT_DIMSE_RECV, lambda event: self._unfinished.pop(event.assoc, None)),
                (evt.EVT_REJECTED, self._rejected),
            ],
        )
        assert server is not None
        return server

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

    def _store(self, event: Event) -> int:
        try:
            self._inbox.put(event.encoded_dataset())
        except (OSError, MemoryError, MachineFault):
            self._metrics.arrivals.labels("out_of_resources").inc()
            log("error", "An image was turned away: the store's disk is short, or fails.")
            return _OUT_OF_RESOURCES
        self._metrics.arrivals.labels("accepted").inc()
        return _SUCCESS
