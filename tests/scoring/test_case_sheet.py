from PIL import Image

import conceptlens
from conceptlens.explain.case_sheet import CaseSheet
from conceptlens.images import open_image
from helpers import marks


def sheet_of(model, image):
    return CaseSheet(model._model, open_image(image))


def heading(sheet):
    return sheet.prediction.assessment.headline


def test_the_heading_gives_the_findings_or_says_that_there_is_none(marks_model):
    found, clear = (sheet_of(marks_model, marks(bright, 0, 1)) for bright in (1, 0))
    assert (heading(found), heading(clear)) == ("bright", "No finding among the labels assessed")
    assert "Not assessed: rare." in clear.notes


def test_an_image_that_isnt_assessed_gets_the_reason_and_no_word_of_a_result(marks_model):
    sheet = sheet_of(marks_model, Image.new("L", (64, 64)))
    assert heading(sheet) == "Not assessed" and "rare" not in "".join(sheet.notes)
    assert (
        sheet.prediction.assessment.why_not
        == "The image is unlike those that the model was trained on."
    )


def test_a_concept_is_shown_with_its_slot():
    model = conceptlens.load("ecr")
    slot = next(each for each in model.info().concepts[1].slots if each.name == "square")
    sheet = sheet_of(model, model.prototype("c1", slot.slot, caption=False))
    assert sheet.concepts["c1"][1].startswith(f" = slot {slot.slot} square")
