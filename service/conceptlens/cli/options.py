"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..choices import Device

if TYPE_CHECKING:
    from ..explain.model import Model

ModelName = Annotated[str, Option("--model", help="A bundle folder or a shipped model's name.")]
ImageFile = Annotated[Path, Argument(help="PNG, JPEG, TIFF, BMP, WebP or DICOM.")]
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
LabelColumns = Annotated[
    list[str] | None,
    Option("--label-column", help="Its column of labels; or, repeated, its 0/1 columns."),
]
GroupColumn = Annotated[str | None, Option(help="Its column of patients or specimens.")]
SplitColumn = Annotated[str | None, Option(help="Its column of train, val and test.")]


def chosen_columns(
    file: str | None, labels: list[str] | None, group: str | None, split: str | None
) -> dict[str, object]:
    given = {"file": file, "labels": labels, "group": group, "split": split}
    return {name: value for name, value in given.items() if value}


def open_model(name: str, device: Device = "cpu", annotations: Path | None = None) -> "Model":
    from ..explain.model import load
    from ..images import silence_decoders

    silence_decoders()
    return load(name, device=device, annotations=annotations)
