"""Arguments and options that several commands share."""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, confirm

from ..choices import Device
from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..dicom.credentials import Tls
    from ..runtime.model import Model

ModelName = Annotated[str, Option("--model", help="A bundle folder or a shipped model's name.")]
ImageFile = Annotated[Path, Argument(help="PNG, JPEG, TIFF, DICOM or another image.")]
ConceptColumns = Annotated[
    list[str] | None,
    Option("--concept-column", help="A column that holds a known concept. Repeat for more."),
]
Data = Annotated[Path, Argument(help="Class folders, a label table, or a folder that holds one.")]
DeviceName = Annotated[Device, Option("--device", help="Where to compute.")]
Json = Annotated[bool, Option("--json", help="Machine output on stdout.")]
Picture = Annotated[Path | None, Option("--out", help="The picture to write.")]
Caption = Annotated[bool, Option(help="The SYNTHETIC caption. The metadata says so either way.")]
Size = Annotated[int, Option(help="The longer side of each picture, in pixels.")]
AnnotationFolder = Annotated[
    Path | None,
    Option(
        "--annotations",
        envvar="CONCEPTLENS_ANNOTATIONS",
        help="A folder for concept names, if they are kept outside the bundle.",
    ),
]
FileColumn = Annotated[str | None, Option(help="The table's column of file names.")]

Encoding = Annotated[
    str | None, Option(help="The table's, such as windows-1251. Default: it is guessed.")
]

TableColumns = dict[str, object]
"""The fields of `Columns` that flags have set. The command needs `with_column_flags`."""


def _chosen_columns(
    file_column: FileColumn = None,
    label_columns: Annotated[
        list[str] | None,
        Option("--label-column", help="Its column of labels; or, repeated, its 0/1 columns."),
    ] = None,
    group_column: Annotated[str | None, Option(help="Its column of patients or specimens.")] = None,
    split_column: Annotated[str | None, Option(help="Its column of train, val and test.")] = None,
    blank: Annotated[
        Literal["unknown", "absent"] | None, Option(help="What a blank in a 0/1 column means.")
    ] = None,
    label_separator: Annotated[
        str | None, Option(help="What joins several labels in one name, such as ' '; or none.")
    ] = None,
    encoding: Encoding = None,
) -> TableColumns:
    given = {
        "file": file_column,
        "labels": label_columns,
        "group": group_column,
        "split": split_column,
        "blank": blank,
        "separator": label_separator,
        "encoding": encoding,
    }
    return {name: value for name, value in given.items() if value}


def with_column_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer, which has no groups of options, several flags in the place of `columns`."""
    flags = signature(_chosen_columns).parameters
    parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        parameters += flags.values() if name == "columns" else [parameter]

    @wraps(command)
    def run(**options: Any) -> None:
        columns = _chosen_columns(**{name: options.pop(name) for name in flags})
        command(columns=columns, **options)

    by_name = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters]
    run.__signature__ = Signature(by_name)  # type: ignore[attr-defined]
    return run


def need_output(out: Path | None, as_json: bool) -> None:
    if not out and not as_json:
        raise InvalidRequest("Give --out PICTURE, --json or both.")


def open_model(name: str, device: Device = "cpu", annotations: Path | None = None) -> "Model":
    from ..images import silence_decoders
    from ..runtime.model import load_model

    silence_decoders()
    return load_model(name, device, annotations)


CaseFolder = Annotated[
    Path | None, Option("--cases", metavar="STORE", help="A folder that keeps cases for review.")
]
DatabaseUrl = Annotated[
    str | None, Option("--database", metavar="URL", help="PostgreSQL, for the store's tables.")
]
ReviewShare = Annotated[
    float | None, Option(help="Of the cases, to draw at random for review. At first: 0.1.")
]
KeepDays = Annotated[
    float | None, Option(help="Then an unreviewed case is deleted. At first: 365.")
]
KeepReviewedDays = Annotated[
    float | None, Option(help="Then a case with a verdict is deleted. At first: never.")
]
Yes = Annotated[bool, Option("--yes", help="Don't ask before a shorter period deletes cases.")]
DicomOut = Annotated[
    str | None,
    Option(metavar="TARGET", help="For results: a folder, a DICOMweb URL or dicom://AE@HOST:PORT."),
]
OutTokenFile = Annotated[Path | None, Option(help="The token of the server that gets results.")]
Title = Annotated[str, Option("--ae-title", help="Our name to a DICOM node.")]
Certificate = Annotated[
    Path | None, Option("--ssl-certfile", help="Ours, for DICOM or DICOMweb over TLS.")
]
PrivateKey = Annotated[Path | None, Option("--ssl-keyfile", help="Its private key.")]
Authority = Annotated[
    Path | None, Option("--ssl-cafile", help="The authority of the other side's certificate.")
]
Workers = Annotated[int | None, Option(min=1, help="Default: one for each core.")]
FileSeconds = Annotated[float, Option(min=0.1, help="The limit for decoding a file.")]
AnyUse = Annotated[
    bool, Option("--any-use", help="Also score files whose tags contradict the model's use.")
]


def tls_of(certificate: Path | None, key: Path | None, authority: Path | None) -> "Tls":
    from ..dicom.credentials import Tls

    if key and not certificate:
        raise InvalidRequest("--ssl-keyfile needs --ssl-certfile.")
    files = {"certificate": certificate, "key": key, "authority": authority}
    return Tls(**{name: str(file.absolute()) for name, file in files.items() if file})


def confirmation(yes: bool) -> Callable[[str], bool]:
    """Return a function that shows a warning and asks whether to go on, if anyone can answer."""
    return lambda warning: yes or (sys.stdin.isatty() and confirm(f"{warning} Go on?", err=True))
