"""The listener's rules hold in any order of events, against a simple model of those rules.

For a long run: CONCEPTLENS_TEST_EXAMPLES=1000 pytest tests/hospital/test_rules.py
"""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from conceptlens.cases import deleting
from conceptlens.listener.inbox import Arrival
from helpers import marks
from hospital_parts import evidence, predecessors, reports, scan, summary
from listener_bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore")

PATIENTS = [("PID-ALPHA", ""), ("PID-BETA", ""), ("PID-BETA", "OTHER-CLINIC")]
PICTURES = [marks(0, 0, 1), marks(1, 0, 2), marks(0, 1, 3)]


@dataclass(frozen=True)
class File:
    study: int
    instance: int
    picture: int
    patient: tuple[str, str]
    accession: int
    kind: str

    def content(self):
        id, issuer = self.patient
        content = scan(
            self.study,
            self.instance,
            image=PICTURES[self.picture],
            PatientID=id,
            IssuerOfPatientID=issuer,
            PatientName=f"Name^{id}",
            AccessionNumber=self.name,
            ViewPosition="LL" if self.kind == "lateral" else "PA",
        )
        return content[:-2000] if self.kind == "broken" else content

    @property
    def name(self):
        return f"{self.patient[0]}-{self.study}{self.accession}"

    @property
    def status(self):
        return {"sound": "assessed", "lateral": "not_assessed", "broken": "failed"}[self.kind]


FIELDS = {
    "study": st.integers(1, 2),
    "instance": st.integers(0, 1),
    "picture": st.integers(0, 2),
    "patient": st.sampled_from(PATIENTS),
    "accession": st.integers(0, 1),
    "kind": st.sampled_from(["sound", "sound", "lateral", "broken"]),
}
FAULTS = st.none() | st.tuples(st.sampled_from(["kill", "full disk"]), st.integers(0, 14))


@dataclass
class Image:
    file: File
    time: float
    is_current: bool = True

    def replaces(self, other):
        return self.time > other.time and (
            self.file.kind != "broken" or other.file.kind == "broken"
        )


class Hospital(RuleBasedStateMachine):
    def __init__(self, versions):
        super().__init__()
        self.versions, self.scratch = versions, tempfile.TemporaryDirectory()
        self.bench = Bench(Path(self.scratch.name, "store"), versions[0])
        self.bench.when_filed = self.file_in_the_model
        self.sent, self.arrivals, self.images = [], {}, {}

    def teardown(self):
        try:
            self.all_comes_to_rest()
        finally:
            self.bench.close()
            self.scratch.cleanup()

    def file_in_the_model(self, time):
        new = Image(file := self.arrivals[time], time)
        key = (file.study, file.instance, file.picture, file.kind == "broken")
        if key in self.images and self.images[key].time >= time:
            return
        for other_key, other in self.images.items():
            if other_key[:2] == key[:2] and other_key != key and other.file.patient == file.patient:
                new.is_current &= not other.replaces(new)
                other.is_current &= not new.replaces(other)
        self.images[key] = new

    @rule(file=st.builds(File, **FIELDS), fault=FAULTS)
    def an_image_arrives(self, file, fault):
        acknowledged = self.bench.attempt(lambda: not self.bench.inbox.put(file.content()), fault)
        new = {Arrival(each).time for each in self.bench.store.folder.inbox_files()}
        new -= self.arrivals.keys()
        assert new or not acknowledged
        self.arrivals |= dict.fromkeys(new, file)
        self.sent.append(file)

    @precondition(lambda self: self.sent)
    @rule(data=st.data(), changed=st.sets(st.sampled_from(list(FIELDS)), max_size=2))
    def an_image_is_repeated_or_corrected(self, data, changed):
        fields = vars(data.draw(st.sampled_from(self.sent)))
        changes = {name: data.draw(FIELDS[name]) for name in sorted(changed)}
        self.an_image_arrives(File(**fields | changes), None)

    @rule(steps=st.lists(st.tuples(st.integers(0, 2), FAULTS), min_size=1, max_size=4))
    def the_listener_works(self, steps):
        for step, fault in steps:
            self.bench.attempt(self.bench.steps()[step], fault)

    @rule(picture=FIELDS["picture"])
    def the_machine_fails_on_some_files(self, picture):
        def is_hit(item):
            file = Path(item.place)
            return not file.is_absolute() and self.arrivals[Arrival(file).time].picture == picture

        self.bench.unreadable = is_hit
        self.bench.run()

    @rule()
    def the_pacs_leaves_or_returns(self):
        self.bench.pacs.is_away ^= True

    @rule(version=st.integers(0, 1))
    def the_listener_restarts_with_a_model(self, version):
        self.bench.start(self.versions[version])

    @rule(id=st.sampled_from(["PID-ALPHA", "PID-BETA"]), fault=FAULTS)
    def a_patient_is_deleted(self, id, fault):
        bench = self.bench
        if not bench.attempt(lambda: deleting.delete_patient(bench.store, id), fault):
            deleting.delete_patient(bench.store, id)  # whoever saw it fail repeats it
        self.images = {key: e for key, e in self.images.items() if e.file.patient[0] != id}
        bench.pacs.results = [each for each in bench.pacs.results if each.PatientID != id]
        left = bench.bytes_on_disk()
        assert id.encode() not in left
        assert bench.store.folder.pseudonym("patient", id).encode() not in left
        kept = {file.name[:32] for file in bench.store.folder.images.glob("*/*")}
        assert len(kept) <= len(self.images)

    @rule()
    def all_comes_to_rest(self):
        bench = self.bench
        bench.pacs.is_away, bench.unreadable = False, lambda item: False
        bench.wait(700)
        bench.run()
        # One that was never acknowledged may lie in the inbox unnoticed, until the next start.
        if list(bench.store.folder.inbox_files()):
            assert not bench.inbox.backlog()
            bench.start()
            bench.run()
        assert not list(bench.store.folder.inbox_files())
        current = [each.file for each in self.images.values() if each.is_current]
        self.check_the_cases(current)
        self.check_the_reports(current)

    def check_the_cases(self, current):
        """Each image has one state, and one that was replaced still has its record."""
        with self.bench.store.database.reading() as connection:
            rows = connection.exec_driver_sql("SELECT image, name, status, state FROM cases").all()
        found = {(row.image, row.name, row.status) for row in rows if row.state != "replaced"}
        assert sorted(each[1:] for each in found) == sorted((e.name, e.status) for e in current)
        assert len({row.image for row in rows}) == len(self.images)
        assert len(self.bench.cases()) == len(rows)
        assert self.bench.store.info().failed_reports == 0

    def check_the_reports(self, current):
        by_study, by_uid = {}, {}
        for report in reports(self.bench.pacs.results):
            patient = (report.PatientID, report.get("IssuerOfPatientID", ""))
            study = int(report.StudyInstanceUID.rpartition(".")[2])
            by_study.setdefault((study, patient), []).append(report)
            assert summary(by_uid.setdefault(report.SOPInstanceUID, report)) == summary(report)
        assert by_study.keys() >= {(each.study, each.patient) for each in current}
        for place, (*earlier, last) in by_study.items():
            self.check_a_report(last, [e for e in current if (e.study, e.patient) == place])
            replaced = {uid for each in (*earlier, last) for uid in predecessors(each)}
            assert {each.SOPInstanceUID for each in earlier} <= replaced | {last.SOPInstanceUID}

    def check_a_report(self, report, files):
        opening, *_ = lines = summary(report).splitlines()
        (version,) = set(
            re.findall(r"\b[0-9a-f]{8}\b(?=['.])", f"{report.ContentSequence}\n{lines[-1]}")
        )
        (model,) = (each for each in self.versions if each.id.version == version)
        sound = [model.read(each.content()) for each in files if each.kind == "sound"]
        found = {name for e in sound for name in model.predict([e])[0].assessment.findings}
        said = re.search(r"Findings?: ([^.]*)", opening)
        assert set(said[1].split(", ") if said else ()) == found
        assert opening.startswith("Incomplete") == any(each.kind == "broken" for each in files)
        assert opening.endswith("Not assessed.") == (not sound)
        assert {uid for _, uid in evidence(report)} == {
            f"1.2.826.7.{each.study}.1.{each.instance}" for each in files
        }
        if len(files) > 1:
            assert re.search(rf"(Image|to) {len(files)} of {len(files)}", summary(report))


def test_the_rules_hold_in_any_order(versions):
    run_state_machine_as_test(
        lambda: Hospital(versions),
        settings=settings(
            max_examples=int(os.environ.get("CONCEPTLENS_TEST_EXAMPLES", 12)),
            stateful_step_count=30,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_a_replaced_damaged_file_that_comes_again_for_another_patient_stays_unscored(versions):
    hospital = Hospital(versions)
    alpha, beta = PATIENTS[:2]
    for patient, kind in [(alpha, "broken"), (alpha, "sound"), (beta, "broken")]:
        hospital.an_image_arrives(File(1, 0, 0, patient, 0, kind), None)
        hospital.all_comes_to_rest()
    assert [case.state for case in hospital.bench.cases()] == ["unscored", "open"]
    hospital.teardown()
