"""Studies, a real listener, and the DICOM nodes around it, for tests."""

import contextlib
import io
import sys
import time

import httpx
import pydicom
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

from dicoms import dicom
from helpers import marks
from load import free_port, running

PRIVATE = ("Roe^Jo", "PID-4711", "1.2.826.7")


def scan(study, number=0, bright=1, dark=0, image=None, **tags):
    """A DICOM file that the model `marks` is for."""
    usual = {
        "Modality": "CR",
        "PatientName": "Roe^Jo",
        "PatientID": f"PID-4711-{study}",
        "AccessionNumber": f"A{study}",
        "StationName": "ROOM1",
        "StudyDate": f"202503{1 + study % 28:02}",
        "StudyInstanceUID": f"1.2.826.7.{study}",
        "SeriesInstanceUID": f"1.2.826.7.{study}.1",
        "SOPInstanceUID": f"1.2.826.7.{study}.1.{number}",
    }
    return dicom(image or marks(bright, dark, study + number), **{**usual, **tags})


@contextlib.contextmanager
def listening(model, store, *arguments, port=None):
    """A client of its metrics, with its DICOM `port`, its `log()` and its `process`."""
    port, metrics = port or free_port(), free_port()
    options = ["--model", model, "--cases", store, "--port", port, "--metrics-port", metrics]
    listen = [sys.executable, "-m", "conceptlens", "listen", "--workers", 1, "--least-free", 0]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{metrics}", trust_env=False) as client,
        running([*listen, *options, *arguments], lambda: client.get("/metrics")) as listener,
    ):
        while "Listening" not in listener.log.read_text():
            assert listener.process.poll() is None, listener.log.read_text()
            time.sleep(0.05)
        client.port, client.log, client.process = port, listener.log.read_text, listener.process
        yield client


def send(port, files, title="MODALITY"):
    """Yields each file's status, until the association ends."""
    datasets = [pydicom.dcmread(io.BytesIO(each)) for each in files]
    entity = AE(title)
    for context in {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}:
        entity.add_requested_context(*context)
    association = entity.associate("127.0.0.1", port, ae_title="CONCEPTLENS")
    try:
        for each in datasets:
            if association.is_established:
                with contextlib.suppress(RuntimeError):  # it has just ended
                    yield association.send_c_store(each).get("Status")
    finally:
        association.release()


@contextlib.contextmanager
def pacs(port, syntaxes=(uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit), classes=None):
    """A node that takes those classes, or everything. It gives the list of what has come."""
    received = []

    def store(event):
        received.append(pydicom.dcmread(io.BytesIO(event.encoded_dataset())))
        return 0

    entity = AE("PACS")
    for each in classes or [context.abstract_syntax for context in AllStoragePresentationContexts]:
        entity.add_supported_context(each, list(syntaxes))
    entity.start_server(("127.0.0.1", port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield received
    finally:
        entity.shutdown()


def results_in(folder):
    return [pydicom.dcmread(file) for file in folder.glob("*/*.dcm")]


def reports(results):
    return [each for each in results if each.Modality == "SR"]


def summary(report):
    """The first thing that the report contains."""
    return next(
        each for each in report.ContentSequence if each.RelationshipType == "CONTAINS"
    ).TextValue


def _references(sequence):
    return [
        (series.SeriesInstanceUID, each.ReferencedSOPInstanceUID)
        for study in sequence
        for series in study.ReferencedSeriesSequence
        for each in series.ReferencedSOPSequence
    ]


def evidence(report):
    """The series and instance UIDs of the images that the report lists."""
    return _references(report.get("CurrentRequestedProcedureEvidenceSequence", []))


def predecessors(report):
    return [uid for _, uid in _references(report.get("PredecessorDocumentsSequence", []))]
