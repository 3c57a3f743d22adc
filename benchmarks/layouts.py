"""Times the reading of the large chest X-ray sets' tables, at their real sizes and a tenth.

    python benchmarks/layouts.py WORK [--million]

The layouts are the published ones. The content is made up, and the image files are empty.
"""

import argparse
import gzip
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from conceptlens.labels import read_dataset

_FLAGS = ("1.0,,", ",1.0,0.0", ",-1.0,1.0", ",1.0,")  # No Finding, Edema, Pleural Effusion


def _touch(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def _write(path: Path, lines: Iterable[str]) -> Path:
    content = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def write_chexpert(folder: Path, images: int) -> Path:
    lines = ["Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Pleural Effusion"]
    for n in range(images):
        path = f"train/patient{n // 2:05}/study{1 + n % 2}/view1_frontal.jpg"
        _touch(folder / path)
        lines.append(f"CheXpert-v1.0-small/{path},Female,68,Frontal,AP,{_FLAGS[n % 4]}")
    return _write(folder / "train.csv", lines)


def write_mimic(folder: Path, images: int) -> Path:
    lines = ["subject_id,study_id,No Finding,Edema,Pleural Effusion"]
    for n in range(images // 2):
        subject, study = 10_000_000 + n // 2, 50_000_000 + n
        for view in "ab":
            _touch(folder / f"files/p10/p{subject}/s{study}/{n:08x}-{view}.jpg")
        lines.append(f"{subject},{study},{_FLAGS[n % 4]}")
    return _write(folder / "mimic-cxr-2.0.0-chexpert.csv.gz", lines)


def write_padchest(folder: Path, images: int) -> Path:
    labels = ("['normal']", "['COPD signs', ' pleural effusion']", "['pleural effusion', '']", "")
    lines = [",ImageID,ImageDir,StudyID,PatientID,Report,Labels,Localizations"]
    for n in range(images):
        _touch(folder / f"{n % 50}/{n}_a.png")
        lines.append(f'{n},{n}_a.png,{n % 50},{n},{n // 2}, sin hallazg .,"{labels[n % 4]}",[]')
    return _write(folder / "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz", lines)


def write_nih(folder: Path, images: int) -> Path:
    labels = ("No Finding", "Mass|Effusion", "Effusion")
    lines = ["Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],"]
    for n in range(images):
        _touch(folder / f"images_{1 + n % 12:03}/images/{n // 4:08}_{n % 4:03}.png")
        lines.append(f"{n // 4:08}_{n % 4:03}.png,{labels[n % 3]},{n % 4},{n // 4},2500,2048,")
    return _write(folder / "Data_Entry_2017.csv", lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder; it is deleted afterwards")
    parser.add_argument("--million", action="store_true", help="only NIH's, with a million rows")
    arguments = parser.parse_args()
    work = arguments.work
    sets = {write_nih: 112_120, write_padchest: 160_861, write_chexpert: 223_414}
    sets = {write_nih: 1_000_000} if arguments.million else sets | {write_mimic: 377_110}
    for write, images in sets.items():
        seconds = []
        for count in (images // 10, images):
            work.mkdir()
            table = write(work, count)
            started = time.process_time()
            read_dataset(table)
            seconds.append(time.process_time() - started)
            shutil.rmtree(work)
        name = write.__name__.removeprefix("write_")
        print(
            f"{name}: {images:,} images, {seconds[1]:.0f} s, {seconds[1] / seconds[0]:.1f} tenths"
        )


if __name__ == "__main__":
    main()
