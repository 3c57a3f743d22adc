"""What the PACS is told when images fail, are corrected, or don't suit the model."""

import csv
import io
import shutil
import subprocess
from unittest import mock

import pydicom
import pytest
from pydicom import uid

from conceptlens.cases.records import GivenVerdict
from conceptlens.cases.sample import reviewed_sample
from conceptlens.dicom import as_file
from conceptlens.dicom.results import Results
from conceptlens.errors import InvalidRequest, Stale
from dicoms import saved
from helpers import command, marks
from hospital_parts import evidence, predecessors, scan, summary
from listener_bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore")

NO_FINDING = "No finding among the labels assessed."


def opening(report):
    return summary(report).splitlines()[0]


def compressed(content):
    dataset = pydicom.dcmread(io.BytesIO(content))
    dataset.compress(uid.RLELossless, generate_instance_uid=False)
    return saved(dataset)


def assert_valid(results, folder):
    for result in results if shutil.which("dciodvfy") else ():
        (folder / "result").write_bytes(as_file(result))
        said = subprocess.run(["dciodvfy", folder / "result"], capture_output=True, text=True)
        assert not [line for line in said.stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize(
    "broken",
    [scan(1, 1)[:-2000], compressed(scan(1, 1))[:-500], scan(1, 1, NumberOfFrames=2)],
    ids=["cut short", "compressed and cut short", "several frames"],
)
def test_a_failed_image_makes_the_report_incomplete_until_it_is_mended(bench, broken, tmp_path):
    (report,) = bench.run(scan(1, bright=0), broken, scan(1, 2, ViewPosition="LL"))
    _, failed, lateral = bench.cases()
    assert opening(report) == f"Incomplete: 1 of 3 images failed. The rest: {NO_FINDING}"
    assert f"Image 2 of 3: Failed. {failed.why_not}" in summary(report)
    assert f"Image 3 of 3 (LL): Not assessed. {lateral.why_not}" in summary(report)
    assert (report.CompletionFlag, len(evidence(report))) == ("PARTIAL", 3)
    assert (failed.status, lateral.status) == ("failed", "not_assessed")
    assert [each.read_bytes() for each in bench.folder.glob("failed/*.dcm")] == [broken]
    with pytest.raises(InvalidRequest, match="wasn't scored"):
        bench.store.give_verdict(failed.id, GivenVerdict(labels={}), "", None)

    _, mended = bench.run(scan(1, 1))
    assert (opening(mended), mended.CompletionFlag) == ("Finding: bright.", "COMPLETE")
    assert predecessors(mended) == [report.SOPInstanceUID]
    assert not bench.store.info().failed_images and not list(bench.folder.glob("failed/*"))
    assert_valid(bench.pacs.results, tmp_path)


def test_a_damaged_copy_takes_no_finding_away(bench):
    bench.run(scan(1))
    _, report = bench.run(scan(1)[:-2000])
    assert opening(report) == "Incomplete: 1 of 2 images failed. Finding: bright."


def test_a_study_with_nothing_suitable_is_answered_but_our_own_results_are_not(bench):
    unsuited, failed = bench.run(scan(1, ViewPosition="LL"), scan(2)[:-2000])
    assert opening(unsuited) == "Not assessed." and "view is 'LL'" in summary(unsuited)
    assert opening(failed) == "Incomplete: 1 of 1 image failed. Not assessed."
    assert len(bench.run(*map(as_file, bench.pacs.results))) == len(bench.cases()) == 2


def test_someone_elses_report_is_recorded_and_replaces_none_of_ours(bench):
    (ours,) = bench.run(scan(1))
    theirs = pydicom.dcmread(io.BytesIO(as_file(ours)))
    theirs.Manufacturer, theirs.SOPInstanceUID = "Another maker", "1.2.826.7.99"
    assert len(bench.run(as_file(theirs))) == 1
    assert "holds no image" in bench.cases()[-1].why_not


def test_an_image_without_valid_uids_is_listed_all_the_same(bench):
    (report,) = bench.run(scan(1, bright=0), scan(1, 1, SeriesInstanceUID="not a uid"))
    assert opening(report) == "Finding: bright." and len(evidence(report)) == 1


def test_one_instance_uid_in_two_series_is_two_pieces_of_evidence(bench):
    (report,) = bench.run(scan(1), scan(1, SeriesInstanceUID="1.2.826.7.1.2"))
    assert [series[-3:] for series, _ in evidence(report)] == ["1.1", "1.2"]


@pytest.mark.parametrize(
    "other", [{"PatientID": "OTHER"}, {"IssuerOfPatientID": "ELSEWHERE"}], ids=["ID", "issuer"]
)
@pytest.mark.parametrize("number", [0, 1], ids=["all UIDs", "the study's UID"])
def test_two_patients_who_share_uids_get_a_report_each(bench, other, number):
    first, second = bench.run(scan(1), scan(1, number, bright=0, **other))
    assert (opening(first), opening(second)) == ("Finding: bright.", NO_FINDING)
    assert first.PatientID == "PID-4711-1" and all(second.get(k) == v for k, v in other.items())
    assert first.SeriesInstanceUID != second.SeriesInstanceUID


@pytest.mark.parametrize("encode", [bytes, compressed])
def test_a_corrected_patient_takes_the_case_and_its_verdict_along(bench, encode, tmp_path):
    (wrong,) = bench.run(scan(1))
    bench.store.give_verdict(1, GivenVerdict(labels={"bright": True}), "someone", None)
    _, withdrawn, right = bench.run(encode(scan(1, PatientID="RIGHT", AccessionNumber="B1")))
    assert (withdrawn.PatientID, opening(withdrawn)) == (wrong.PatientID, "Not assessed.")
    assert (right.PatientID, right.AccessionNumber) == ("RIGHT", "B1")
    assert opening(right) == "Finding: bright."
    assert predecessors(right) == predecessors(withdrawn) == [wrong.SOPInstanceUID]
    assert [(each.id, each.name, each.state) for each in bench.cases()] == [(1, "B1", "agreed")]
    assert not evidence(withdrawn)
    assert_valid([withdrawn], tmp_path)


def test_a_repeat_in_another_transfer_syntax_changes_nothing(bench):
    bench.run(scan(1))
    assert len(bench.run(compressed(scan(1)), scan(1))) == len(bench.cases()) == 1


def test_other_pixels_replace_the_case_and_the_report(bench):
    bench.run(scan(1))
    bench.store.give_verdict(1, GivenVerdict(labels={"bright": True}), "someone", None)
    _, report = bench.run(scan(1, bright=0))
    assert (opening(report), report.InstanceNumber) == (NO_FINDING, 2)
    assert [each.state for each in bench.cases()] == ["replaced", "open"]
    kept = pydicom.dcmread(io.BytesIO(bench.store.image(2))).pixel_array
    assert kept.tobytes() == marks(0, 0, 1).tobytes()
    assert len(bench.store.case(1).verdicts) == 1 and not reviewed_sample(bench.store).images
    with pytest.raises(Stale, match="new case"):
        bench.store.give_verdict(1, GivenVerdict(labels={}), "", None)


def test_a_report_that_is_out_of_date_is_never_sent(bench):
    bench.pacs.is_away = True
    bench.run(scan(1, bright=0))
    bench.run(scan(1, 1))
    bench.pacs.is_away = False
    assert [opening(each) for each in bench.run()] == ["Finding: bright."]


def test_after_a_change_of_model_a_report_has_only_the_new_ones_answers(bench, versions):
    (first,) = bench.run(scan(1, bright=0, dark=1))
    bench.start(versions[1])
    _, second = bench.run(scan(1, 1))
    assert (opening(first), opening(second)) == ("Finding: dark.", "Finding: bright.")
    assert versions[0].id.version not in str(second) and len(evidence(second)) == 2
    assert [each.version for each in bench.cases()].count(versions[1].id.version) == 2


def test_cases_that_score_stored_are_reported_with_their_study(versions, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0").write_bytes(scan(1, bright=0))
    (tmp_path / "in/1").write_bytes(scan(1, 1))
    options = ("--model", versions[0].folder, "--out", "r.csv", "--cases", "store")
    command("score", "in", *options, cwd=tmp_path)
    with Bench(tmp_path / "store", versions[0]) as bench:
        assert not bench.run()
        (report,) = bench.run(scan(1, bright=0))
        assert opening(report) == "Finding: bright." and len(bench.cases()) == 2


def test_a_fault_of_the_machine_holds_back_only_its_own_study(bench):
    bench.inbox.put(scan(1))
    (stuck,) = bench.store.folder.inbox_files()
    bench.unreadable = lambda item: item.place == stuck.name
    for hours in (0, 24 * 400):
        bench.wait(3600 * hours)
        assert [each.AccessionNumber for each in bench.run(scan(1, 1, bright=0), scan(2))] == ["A2"]
    assert bench.store.info().waiting_images == 1 and not bench.cases(answer="failed")
    bench.unreadable = lambda item: False
    bench.wait(600)
    assert opening(bench.run()[-1]) == "Finding: bright."


def test_a_study_is_shown_as_failed_until_its_result_is_sent(bench):
    with mock.patch.object(Results, "report", side_effect=ValueError):
        assert not bench.run(scan(1))
    assert "can't be written" in bench.store.case(1).report.problem
    bench.pacs.refusal = "No."
    bench.wait(700)
    assert not bench.run()
    assert "was refused: No." in command("cases", "show", bench.folder).stdout
    bench.pacs.refusal = None
    bench.wait(700)
    assert [each.PatientName for each in bench.run()] == ["Roe^Jo"]
    assert (bench.store.case(1).report.state, bench.store.info().failed_reports) == ("sent", 0)


def test_a_result_that_stops_the_target_holds_up_no_other(bench):
    store = bench.pacs.store

    def break_off(results):
        bench.pacs.is_away = any(each.AccessionNumber == "A1" for each in results)
        return store(results)

    bench.pacs.store = break_off
    bench.run(scan(1), scan(2))
    for _ in range(8):
        bench.run()
    assert [each.AccessionNumber for each in bench.pacs.results] == ["A2", "A2"]


def test_the_case_the_report_and_the_tables_say_the_same(bench, tmp_path):
    """The label `rare` is unreliable, so it is not assessed, even where it is predicted."""
    pictures = [marks(n % 2, n // 2 % 2, n) for n in range(40)]
    predictions = bench.model.predict([bench.model.read(each) for each in pictures])
    kinds = {(p.assessment.headline, "rare" in p.predicted): n for n, p in enumerate(predictions)}
    assert {is_rare for _, is_rare in kinds} == {True, False}
    files = [scan(n, image=pictures[n]) for n in kinds.values()] + [scan(50, ViewPosition="LL")]
    files += [scan(51, bright=0), compressed(scan(51, 1))[:-500], scan(51, 2, PatientID="OTHER")]
    (tmp_path / "in").mkdir()
    for number, content in enumerate(files):
        (tmp_path / f"in/{number:02}").write_bytes(content)
    options = ("--out", "r.csv", "--studies", "s.csv", "--tags", "PatientID")
    command("score", "in", "--model", bench.model.folder, *options, cwd=tmp_path, succeeds=False)
    rows, studies = (
        list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))
        for name in ("r.csv", "s.csv")
    )
    sent = {each.PatientID: each for each in bench.run(*files)}
    assert {row["PatientID"]: row["answer"] for row in studies} == {
        patient: opening(report) for patient, report in sent.items()
    }
    for row, case in zip(rows, bench.cases(), strict=True):
        assert (row["answer"], row["uncertain"]) == (case.headline, "|".join(case.uncertain))
        if case.assessed and case.name != "A51":
            said = summary(sent[row["PatientID"]])
            assert "Not assessed: rare." in said and row["not_assessed"] == "rare"
            assert row["explanation"] == bench.store.case(case.id).prediction["reason"]
            assert said.count("rare") == 1 and "rare" not in case.uncertain
