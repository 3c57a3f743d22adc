import numpy as np
import openpyxl
import pytest

from conceptlens.errors import InvalidData
from conceptlens.labels import Columns, read_dataset

CLEAN = (
    "file,label,group,split\nimg/a.png,sain,1,train\nimg/b.png,gelé,2,val\nimg/c.png,sain,3,test\n"
)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "img").mkdir()
    for name in "abc":
        (tmp_path / "img" / f"{name}.png").touch()

    def read(content, **columns):
        content = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "labels.csv").write_bytes(content)
        return read_dataset(tmp_path, Columns(**columns))

    return read


def assert_is_the_clean_table(dataset):
    assert [file.name for file in dataset.files] == ["a.png", "b.png", "c.png"]
    assert (dataset.task, dataset.labels) == ("exclusive", ["gelé", "sain"])
    assert dataset.targets.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert (dataset.groups, dataset.splits) == (["1", "2", "3"], ["train", "val", "test"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Our images, by label\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("file,label,group,split", '"File Name",LABEL,Patient ID,Split'),
        CLEAN.replace("img/", "img\\"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("img/", "").replace(".png", ""),
        CLEAN.replace("val", "Validation").replace("sain,3", "Sain,3"),
        CLEAN + "img/a.png,sain,1,train\n",
    ],
)
def test_tables_as_people_save_them_read_the_same(table, content):
    assert_is_the_clean_table(table(content))


def test_a_workbook_reads_the_same(table, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for line in CLEAN.splitlines():
        sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(tmp_path / "book.xlsx")
    assert_is_the_clean_table(read_dataset(tmp_path))


def test_nih_lists_are_multilabel_and_no_finding_is_the_empty_list(table):
    dataset = table(
        "Image Index,Finding Labels,Patient ID\n"
        "a.png,Mass|Edema,7\nb.png,No Finding,7\nc.png,Mass,8"
    )
    assert (dataset.task, dataset.labels) == ("multilabel", ["Edema", "Mass"])
    assert dataset.targets.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert dataset.group_numbers().tolist() == [0, 0, 1]


def test_blank_and_minus_one_are_unknown(table):
    dataset = table("path,age,x,y\na.png,50,1.0,\nb.png,61,-1,0\nc.png,7,FALSE,1")
    assert (dataset.task, dataset.labels) == ("multilabel", ["x", "y"])
    np.testing.assert_array_equal(dataset.targets, [[1, np.nan], [np.nan, 0], [0, 1]])


def test_flags_may_be_any_spelling_of_their_number_and_na_is_no_group(table):
    dataset = table("file;x;group\na.png;1,00E+00;N/A\nb.png;\u22121.0;N/A\nc.png;\uff10;7\n")
    assert (dataset.targets.tolist(), dataset.groups) == ([[1], [0]], ["", "7"])


def test_one_hot_columns_are_exclusive_unless_told_otherwise(table):
    content = "file,x,y\na.png,1,0\nb.png,0,1"
    assert table(content).task == "exclusive"
    assert table(content, task="multilabel").task == "multilabel"


def test_rows_without_a_label_are_left_out_with_a_note(table):
    dataset = table("file,label\na.png,x\nb.png,\nc.png,y")
    assert len(dataset.files) == 2 and "that of b.png" in dataset.notes[-1]
    assert dataset.notes[-1].endswith("write No Finding.")
    assert "write 0 in each" in table("file,x,y\na.png,1,0\nb.png,,").notes[-1]


def test_columns_can_be_chosen(table):
    content = "scan,label,class,ward\na.png,x,p,1\nb.png,y,q,1"
    dataset = table(content, file="scan", labels=["class"], group="ward")
    assert (dataset.labels, dataset.groups) == (["p", "q"], ["1", "1"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.png,x\nb.png,y", "no header row"),
        ("file,label\n", "no rows"),
        ("file,label,class\na.png,x,y", "'label' or 'class'"),
        ("file,colour\na.png,red", "no column named label"),
        ("file,label\na.png,x\nd.png,y", "line 3: there is no file 'd.png'"),
        ("file,label\na.png,x\nother/b.png,y", "line 3: there is no file"),
        ("file,label\na.png,x\na.png,y", "line 3: a.png is also on line 2"),
        ("file,label\na.png,x,y", "line 2: more cells"),
        ("file,label\na.png,x\nb.png,x;y", r"line 3: 'x;y' looks like several labels"),
        ("file,label,split\na.png,x,train\nb.png,y,", "line 3: the split"),
        ("file,x\n" + "a.png,1\n" * 9 + "b.png,2", "line 11: '2' in the column 'x'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(table, content, cause):
    with pytest.raises(InvalidData, match=cause):
        table(content)


def test_a_name_that_fits_two_files_is_refused(table, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "a.png").touch()
    with pytest.raises(InvalidData, match="could be"):
        table("file,label\na.png,x")


def test_data_is_matched_to_a_models_labels(table):
    listed = table("file,label\na.png,pleural thickening", task="multilabel")
    assert listed.for_model(["Mass", "Pleural_Thickening"]).targets.tolist() == [[0, 1]]
    flags = table("file,Mass\na.png,1").for_model(["Edema", "Mass"])
    np.testing.assert_array_equal(flags.targets, [[np.nan, 1]])
    with pytest.raises(InvalidData, match="the model lacks: pleural thickening"):
        listed.for_model(["Mass"])
    further = table("file,Mass,smoker\na.png,1,1").for_model(["Mass"])
    assert further.targets.tolist() == [[1]] and further.notes[-1].endswith("labels: smoker.")
    with pytest.raises(InvalidData, match="the model lacks: smoker"):
        table("file,smoker\na.png,1").for_model(["Mass"])
