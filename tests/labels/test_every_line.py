"""A table comes back row for row, or is refused with its line. What is left out is said."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptlens.errors import InvalidData
from conceptlens.labels.spreadsheet import read_spreadsheet

NOTES = st.text(st.sampled_from(list("ab ,;\t|\"\n'é")), max_size=8)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="t.csv", encoding=None):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_spreadsheet(folder / name, ["file"], encoding)

    return read


@settings(max_examples=200)
@given(st.lists(NOTES, min_size=1, max_size=8), st.sampled_from(",;\t|"), st.booleans())
def test_a_well_formed_table_comes_back_whole(read, notes, delimiter, note_first):
    order = -1 if note_first else 1
    rows = [["file", "note"], *([f"{n}.png", note] for n, note in enumerate(notes))]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(row[::order] for row in rows)
    sheet = read(text.getvalue())
    assert sheet.columns["file"] == [row[0] for row in rows[1:]]
    assert [each.lstrip("'") for each in sheet.columns["note"]] == [
        note.strip().lstrip("'") for note in notes
    ]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["x", "", '"', '"5 cm', '5"', 'a, "b']), min_size=1, max_size=12),
    st.sampled_from(";\t"),
    st.sampled_from([".png", ""]),
    st.booleans(),
)
def test_stray_quotes_lose_no_row(read, notes, delimiter, suffix, note_first):
    order = -1 if note_first else 1
    rows = [["file", "note"], *([f"{n}{suffix}", note] for n, note in enumerate(notes))]
    try:
        sheet = read("\n".join(delimiter.join(row[::order]) for row in rows))
    except InvalidData as error:
        line = 2 + next(n for n, note in enumerate(notes) if note.startswith('"'))
        assert f"line {line}: a quote" in str(error)
    else:
        assert sheet.columns["file"] == [row[0] for row in rows[1:]]


def test_ditto_marks_far_apart_are_refused_at_the_first(read):
    lines = ["file,note", 'a.png,"', *(f"{'x' * 50}{n}.png,y" for n in range(3000)), 'b.png,"']
    with pytest.raises(InvalidData, match="line 2: .*quote"):
        read("\n".join(lines))


def test_every_line_that_isnt_a_row_is_counted(read):
    sheet = read('Our list\n\nfile,note,\na,"x\ny",\n# one\n# two\nfile,note,\nb,z,stray\n')
    assert sheet.lines == [4, 9]
    assert [note.removeprefix("t.csv: ") for note in sheet.notes] == [
        "a quoted cell runs over several lines: 1 row (line 4).",
        "left out, being above the header: 1 row (line 1).",
        "left out, being the header again: 1 row (line 8).",
        "left out, being comments: 2 rows (the first is line 6).",
        "a cell is ignored, because its column has no name: 1 row (line 9).",
    ]


@pytest.mark.parametrize(
    ("encoding", "named", "words"),
    [
        ("cp1251", "Windows-1251", ["норма", "пневмония"]),
        ("cp1250", "Windows-1250", ["zdravý", "plíseň šedá"]),
        ("gbk", "GB18030", ["正常", "肺炎", "健康叶片"]),
        ("utf-16", "UTF-16", ["Ödem"]),
    ],
)
def test_an_encoding_is_guessed_and_named_or_can_be_given(read, encoding, named, words):
    content = "\n".join(["file,label", *(f"a.png,{word}" for word in words)]).encode(encoding)
    guessed, given = read(content), read(content, encoding=encoding)
    assert guessed.columns["label"] == given.columns["label"] == words
    assert f"read as {named}" in guessed.notes[0] and not given.notes


@pytest.mark.parametrize(("encoding", "cause"), [("utf-8", "isn't utf-8"), ("9", "an encoding")])
def test_a_wrong_encoding_is_refused(read, encoding, cause):
    with pytest.raises(InvalidData, match=cause):
        read("file\nнорма".encode("cp1251"), encoding=encoding)


def test_a_packed_table_is_read_unless_it_is_cut_short(read):
    packed = gzip.compress(b"file\na.png\n")
    assert read(packed, "t.csv.gz").columns == {"file": ["a.png"]}
    with pytest.raises(InvalidData, match="incomplete"):
        read(packed[:-6], "t.csv.gz")
