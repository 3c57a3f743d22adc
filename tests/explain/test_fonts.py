import numpy as np
from PIL import Image

from conceptlens.drawing import fonts
from conceptlens.drawing.layout import with_notes


def drawn(text):
    return np.asarray(with_notes(Image.new("RGB", (300, 1)), [text]))


def test_east_asian_names_arent_all_the_same_boxes():
    assert not np.array_equal(drawn("肺炎"), drawn("正常"))


def test_a_letter_that_no_font_has_is_written_as_its_code(monkeypatch):
    monkeypatch.setattr(fonts, "_face_for", lambda letter, size: None)
    assert np.array_equal(drawn("肺"), drawn("<U+80BA>"))
