"""Lists a server's instances, and checks that the list is whole.

A server may cap a search without a word, or page it in an order that shifts. So each study's count
of instances is compared with the list, and the list of studies with two narrower searches.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from urllib.parse import quote

from ..util.text import counted
from . import UID_TAGS, ServerUnusable
from .web import DicomWebServer, Match, value_of

Uids = tuple[str, str, str]
"""Of the study, the series and the instance. A missing one is empty."""

_STUDY, _SERIES, _INSTANCE, _DATE, _COUNT = (
    "0020000D",
    "0020000E",
    "00080018",
    "00080020",
    "00201208",
)
_STUDY_KEYS = {
    *("StudyDate", "StudyTime", "StudyID", "StudyInstanceUID", "StudyDescription"),
    *("AccessionNumber", "ModalitiesInStudy", "ReferringPhysicianName"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
}
_SERIES_KEYS = {
    *("Modality", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "SeriesDate"),
    *("SeriesTime", "BodyPartExamined", "ManufacturerModelName", "Manufacturer", "StationName"),
    *("PerformedProcedureStepStartDate", "PerformedProcedureStepStartTime"),
}
_MOST_PASSES = 8
_REMEDY = "Raise its limit on searches, and give --retry-failed."


def _day(match: Match) -> date | None:
    try:
        return date.fromisoformat(value_of(match, _DATE) or "")
    except ValueError:
        return None


class Listing:
    def __init__(self, server: DicomWebServer, query: Mapping[str, str]) -> None:
        self._server = server
        self._query = query
        self._study_query = {key: value for key, value in query.items() if key in _STUDY_KEYS}
        # A search carries only the keys of the levels below its path. Some servers refuse others.
        self._below_study = {key: query[key] for key in query if key not in _STUDY_KEYS}
        self._series_query = {key: query[key] for key in query if key in _SERIES_KEYS}
        self._below_series = {k: v for k, v in self._below_study.items() if k not in _SERIES_KEYS}
        if modality := query.get("Modality"):
            self._study_query.setdefault("ModalitiesInStudy", modality)
        self._seen: set[int] = set()  # hashes, which keep a long list small
        self._counts: Counter[str] = Counter()
        self._cap: int | None = None
        """The length of a list that proved to be cut short."""
        self.notes: list[str] = []
        self.missing: dict[str, str] = {}
        """What the server has and won't list: the reason for each search that fell short."""

    def instances(self) -> Iterator[Uids]:
        yield from self._new("instances", self._query)
        first_count = len(self._seen)
        try:
            studies = self._all_studies()
        except ServerUnusable as error:
            self.notes.append(f"Whether the list is whole couldn't be checked: {error}")
            return
        for study, match in studies.items():
            expected = int(value_of(match, _COUNT) or 0)
            path = f"studies/{quote(study, safe='')}"
            if self._counts[study] < max(expected, 1):
                yield from self._new(f"{path}/instances", self._below_study)
            was_cut = len(self._seen) > first_count
            is_whole_study = self._query.keys() <= _STUDY_KEYS
            if self._counts[study] < expected and (is_whole_study or was_cut):
                for series in self._distinct(f"{path}/series", self._series_query, _SERIES):
                    inner = f"{path}/series/{quote(series, safe='')}/instances"
                    yield from self._new(inner, self._below_series)
            if is_whole_study and (lacking := expected - self._counts[study]) > 0:
                unlisted = counted(lacking, "instance")
                self.missing[path] = f"The server counts {unlisted} more than it lists. {_REMEDY}"

    def _new(self, path: str, query: Mapping[str, str]) -> Iterator[Uids]:
        """Lists again while an instance comes twice, for then another was passed over."""
        for _ in range(_MOST_PASSES):
            listed: Counter[int] = Counter()
            for match in self._server.search(path, query, UID_TAGS):
                study, series, instance = (
                    value_of(match, tag) or "" for tag in (_STUDY, _SERIES, _INSTANCE)
                )
                key = hash((study, series, instance))
                listed[key] += 1
                if key not in self._seen:
                    self._seen.add(key)
                    self._counts[study] += 1
                    yield study, series, instance
            if path == "instances" or max(listed.values(), default=1) == 1:
                return

    def _distinct(self, path: str, query: Mapping[str, str], tag: str) -> dict[str, Match]:
        """By that UID. Where the order shifts, it lists again until it has as many as came."""
        found: dict[str, Match] = {}
        fields = ("StudyDate", "NumberOfStudyRelatedInstances") if tag == _STUDY else ()
        for _ in range(_MOST_PASSES):
            matches = list(self._server.search(path, query, fields))
            found |= {value_of(match, tag): match for match in matches if value_of(match, tag)}
            if len(found) >= len(matches):
                return found
        self.notes.append("The server's order shifts from page to page, so some may be missing.")
        return found

    def _all_studies(self) -> dict[str, Match]:
        found = self._distinct("studies", self._study_query, _STUDY)
        start, dash, end = self._study_query.get("StudyDate", "-").partition("-")
        found = self._checked(found, start, end if dash else start)
        return {study: {} for study in self._counts if study} | found

    def _checked(self, found: dict[str, Match], start: str, end: str) -> dict[str, Match]:
        """With what two searches for the halves of that span of dates find beyond it."""
        days = sorted(filter(None, map(_day, found.values())))
        if not days or (start and start == end):
            if days and len(found) == self._cap:
                self.missing[f"studies?StudyDate={start}"] = (
                    f"The server lists only {self._cap} studies of this day. {_REMEDY}"
                )
            return found
        cut = days[len(days) // 2]
        if f"{cut:%Y%m%d}" == end:
            cut -= timedelta(1)
        halves = {}
        for span in ((start, f"{cut:%Y%m%d}"), (f"{cut + timedelta(1):%Y%m%d}", end)):
            query = self._study_query | {"StudyDate": "-".join(span)}
            halves[span] = self._distinct("studies", query, _STUDY)
        if any(half.keys() - found.keys() for half in halves.values()):
            self._cap = len(found)
        whole = dict(found)
        for span, half in halves.items():
            is_suspect = len(half) in (self._cap, len(found)) and len(half) > 1
            whole |= self._checked(half, *span) if is_suspect else half
        return whole
