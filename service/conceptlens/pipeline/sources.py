"""Where a job's files come from: a folder tree, a zip, a table of paths, or a DICOMweb server."""

import json
import os
import stat
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from ..dicom.credentials import Credentials, Tls
from ..errors import InvalidData, InvalidRequest, NotFound, UnreadableImage
from ..images.reader import read_file
from ..labels.columns import file_column, file_headers
from ..labels.paths import FileFinder, is_lost
from ..labels.spreadsheet import NoHeader, is_table, read_spreadsheet
from ..limits import MAX_BYTES, MAX_TABLE_BYTES, check_bytes
from ..util.machine import blame_the_machine
from ..util.text import counted
from ..util.textfiles import read_text
from .records import Item, WorkerSpec

IF_DELETED = "A disk may be unmounted; if they were deleted, --retry-failed lists the files anew."


class SourceLost(OSError):
    """No file's own fault. The job stops, and can go on later."""


class Source(ABC):
    notes: Sequence[str] = ()
    """What `items` has left out, merged or guessed."""

    @abstractmethod
    def items(self, own: Collection[str]) -> Iterator[Item]:
        """In any order. `own` are the real paths of the job's outputs, which are left out."""

    @abstractmethod
    def read(self, item: Item) -> bytes: ...


def is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def open_source(spec: WorkerSpec) -> Source:
    if is_url(spec.source):
        return WebSource(spec.source, spec.query, spec.credentials, spec.sender.tls)
    path = Path(spec.source)
    if spec.query:
        raise InvalidRequest("--query is for a DICOMweb server, and the source isn't a URL.")
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    if is_table(path) or path.suffix.lower() == ".txt":
        return PathTable(path, spec.file_column, spec.encoding)
    if path.suffix.lower() == ".zip" or zipfile.is_zipfile(path):
        return Zip(path)
    raise InvalidRequest(
        f"{path} isn't a folder, a zip or a table of paths. For single images, use predict."
    )


def _read_listed(path: Path) -> bytes:
    """A lost mount mustn't turn into a million failed rows."""
    try:
        return read_file(path)
    except NotFound:
        if is_lost(path):
            raise SourceLost(f"{path} has vanished, with all around it. {IF_DELETED}") from None
        raise


def _stamp(path: str | Path) -> str:
    """Return the file's size and the time of its last change, or nothing if it can't be found."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


class Folder(Source):
    def __init__(self, root: Path) -> None:
        self._root = root

    def items(self, own: Collection[str]) -> Iterator[Item]:
        """A link to a folder is followed unless that would list some file twice."""
        root = os.path.realpath(self._root)
        os.scandir(root).close()  # if the root itself can't be read, the job can't start
        listed = {root}
        links: list[tuple[str, str]] = []
        yield from self._walk("", root, own, listed, links)
        while links:
            name, target = links.pop(links.index(min(links)))
            inside = any(Path(target).is_relative_to(each) for each in listed)
            if inside or Path(root).is_relative_to(target):
                yield Item(name, "", "skipped", "It is a link to a folder that is listed already.")
            else:
                listed.add(target)
                yield from self._walk(f"{name}/", target, own, listed, links)

    def _walk(
        self,
        prefix: str,
        top: str,
        own: Collection[str],
        listed: Collection[str],
        links: list[tuple[str, str]],
    ) -> Iterator[Item]:
        waiting = [(prefix, top)]
        while waiting:
            prefix, folder = waiting.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        name = prefix + entry.name
                        if entry.path in own or entry.path in listed:
                            continue
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append((f"{name}/", entry.path))
                        elif entry.is_symlink() and os.path.isdir(entry.path):
                            links.append((name, os.path.realpath(entry.path)))
                        else:
                            yield Item(name, stamp=_stamp(entry.path))
            except OSError as error:
                yield Item(
                    prefix or "./", "", "failed", f"The folder can't be read: {error.strerror}."
                )

    def read(self, item: Item) -> bytes:
        if not self._root.is_dir():
            raise SourceLost(f"{self._root} is gone.")
        return _read_listed(self._root / (item.place or item.name))


class WebSource(Source):
    def __init__(
        self, url: str, query: dict[str, str], credentials: Credentials | None, tls: Tls
    ) -> None:
        from ..dicom.web import DicomWebServer  # needs the pacs extra

        self._server = DicomWebServer(url, credentials, tls)
        self._query = query

    def items(self, own: Collection[str]) -> Iterator[Item]:
        from ..dicom.listing import Listing

        listing = Listing(self._server, self._query)
        self.notes = listing.notes
        for uids in listing.instances():
            study, series, instance = (quote(uid, safe="") for uid in uids)
            name = f"studies/{study}/series/{series}/instances/{instance}"
            yield Item(name) if all(uids) else Item(name, "", "failed", "It lacks a UID.")
        for search, reason in listing.missing.items():
            yield Item(search, "", "failed", reason)

    def read(self, item: Item) -> bytes:
        return self._server.fetch(item.name)


class PathTable(Source):
    """A table with a file column, or a .txt file with one path on each line."""

    def __init__(self, path: Path, column: str | None, encoding: str | None) -> None:
        self._path = path
        self._column = column
        self._encoding = encoding

    def items(self, own: Collection[str]) -> Iterator[Item]:
        items, notes = self._listed()
        if again := len(items) - len({item.name for item in items}):
            notes.append(
                f"{self._path.name}: left out, listing a file again: {counted(again, 'row')}."
            )
        self.notes = notes
        return iter(items)

    def _named(self, name: str) -> Item:
        path = self._path.parent / name
        if os.path.exists(path):
            return Item(name, str(path), stamp=_stamp(path))
        return Item(name, "", "failed", "There is no such file.")

    def _listed(self) -> tuple[list[Item], list[str]]:
        try:
            sheet = read_spreadsheet(self._path, file_headers(self._column), self._encoding)
        except NoHeader:
            if self._path.suffix.lower() != ".txt" or self._column:
                raise
            text = read_text(self._path, self._encoding, MAX_TABLE_BYTES)
            lines = (line.strip().strip('"') for line in text.content.splitlines())
            return [self._named(line) for line in lines if line], list(text.notes)
        finder = FileFinder(sheet)
        items = []
        for row, cell in enumerate(sheet.columns[file_column(sheet, self._column)]):
            try:
                path = finder.find(row, cell)
                items.append(Item(cell, str(path), stamp=_stamp(path)))
            except InvalidData as error:
                items.append(Item(cell or f"(line {sheet.lines[row]})", "", "failed", str(error)))
        return items, [*sheet.notes, *finder.notes()]

    def read(self, item: Item) -> bytes:
        return _read_listed(Path(item.place))


_MEMBER = ("header_offset", "compress_type", "compress_size", "file_size", "flag_bits", "CRC")


class _Unlisted(zipfile.ZipFile):
    """Opens members from their `ZipInfo`, so that no worker holds a million entries in memory."""

    def _RealGetContents(self) -> None:
        pass


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that comes again gets a number, which gives no other's name."""
    taken = set(names)
    numbers: dict[str, int] = {}
    result = []
    for name in names:
        distinct = name
        while name in numbers and distinct in taken:
            numbers[name] += 1
            distinct = f"{name} ({numbers[name]})"
        numbers.setdefault(name, 1)
        taken.add(distinct)
        result.append(distinct)
    return result


class Zip(Source):
    def __init__(self, path: Path) -> None:
        self._path = path

    def items(self, own: Collection[str]) -> Iterator[Item]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                members = archive.infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise InvalidData(f"{self._path} is a damaged or incomplete zip: {error}") from error
        members = [each for each in members if not each.is_dir()]
        names = _distinct([member.filename for member in members])
        if renamed := sum(each.filename != name for each, name in zip(members, names, strict=True)):
            self.notes = [f"Numbered, having an earlier one's name: {counted(renamed, 'file')}."]
        for member, name in zip(members, names, strict=True):
            if stat.S_ISLNK(member.external_attr >> 16):
                yield Item(name, "", "skipped", "It is a link.")
            else:
                fields = [member.orig_filename, *(getattr(member, field) for field in _MEMBER)]
                yield Item(name, json.dumps(fields), stamp=f"{member.file_size} {member.CRC}")

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return _Unlisted(self._path)

    def read(self, item: Item) -> bytes:
        name, *values = json.loads(item.place)
        member, archive = zipfile.ZipInfo(name), self._archive
        for field, value in zip(_MEMBER, values, strict=True):
            setattr(member, field, value)
        check_bytes(member.file_size)
        if member.flag_bits & 1:
            raise UnreadableImage("The file is encrypted in the zip.")
        try:
            with archive.open(member) as file:
                return file.read(MAX_BYTES + 1)
        except Exception as error:  # each compression method has errors of its own
            blame_the_machine(error)
            raise UnreadableImage.caused_by(
                "The file can't be taken from the zip", error
            ) from error
