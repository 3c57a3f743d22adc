"""An expert checks a reason, corrects it, describes images and labels another laboratory's."""

import csv
import io
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image, ImageEnhance
from playwright.sync_api import expect

import conceptlens
from conceptlens.labels import read_dataset
from conceptlens.labels.descriptions import concepts_from, fair_descriptions, read_descriptions
from helpers import command, encoded, serving

LAPTOP = {"viewport": {"width": 1366, "height": 650}}
PHONE = {"viewport": {"width": 360, "height": 740}}


@pytest.fixture(scope="module")
def cells():
    """Forty synthetic cells: each sample, turned in every way."""
    model = conceptlens.load("white-cells")
    samples = [model.sample(each, size=224, caption=False) for each in model.info().samples]
    turned = [(e, turn) for e in samples for turn in (None, *Image.Transpose)]
    return [each if turn is None else each.transpose(turn) for each, turn in turned]


@pytest.fixture(scope="module")
def folder(cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("described") / "=cells"
    folder.mkdir()
    for number, cell in enumerate(cells):
        cell.save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def clinic(folder):
    options = ["--model", "white-cells", "--out", "scored.csv", "--cases", "store"]
    command("score", folder, *options, cwd=folder.parent)
    with serving("white-cells", "breast", "--cases", folder.parent / "store") as server:
        yield server


def assert_accessible(page):
    found = Axe().run(page).response["violations"]
    assert not [(each["id"], each["nodes"][0]["html"]) for each in found]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def value(user, concept, name):
    group = user.page.get_by_role("group", name=concept, exact=True)
    return group.get_by_role("button", name=name, exact=True)


def add_folder(user, folder):
    with user.page.expect_file_chooser() as chooser:
        user.page.get_by_role("button", name="Add a folder").click()
    chooser.value.set_files(folder)


def downloaded(user, folder):
    with user.page.expect_download() as download:
        user.press("Download the table")
    download.value.save_as(table := folder.parent / download.value.suggested_filename)
    with table.open(encoding="utf-8-sig") as file:
        return table, list(csv.DictReader(file))


def test_a_corrected_value_changes_the_answer_and_outlasts_back_and_a_reload(visit, clinic):
    user = visit(clinic.base_url, clinic.key, **LAPTOP)
    page = user.open("white-cells")
    page.get_by_role("button", name="eosinophil").dblclick()
    answer, form = user.region("Answer"), user.region("Report form")
    expect(answer.locator(".verdict > strong")).to_have_text("eosinophil")
    expect(page.locator("#tray li")).to_have_count(1)
    sample = clinic.get("/models/white-cells/sample?label=eosinophil&caption=false").content
    first = clinic.post("/predict?model=white-cells", content=sample).json()["check_first"][0]
    expect(form.locator(".entry-name").first).to_have_text(f"{first.replace('_', ' ')}check first")
    expect(form).to_contain_text(re.compile(r"\d+% sure · agrees with people in \d+%"))

    value(user, "granule colour", "pink").click()
    value(user, "granule type", "round").focus()
    names = page.get_by_role("group", name="granule type").get_by_role("button").all_text_contents()
    page.keyboard.press(next(each[0] for each in names if each.endswith("small")))
    expect(answer.locator(".verdict > strong")).to_have_text("neutrophil")
    expect(answer).to_be_in_viewport()
    expect(answer).to_contain_text("pink granule colour")
    expect(answer).to_contain_text("The model alone: eosinophil")
    expect(value(user, "granule colour", "pink")).to_have_attribute("aria-pressed", "true")
    user.press("granule colour")
    expect(user.region("Image")).to_contain_text("where granule colour was read")
    assert_accessible(page)

    user.go("Model")
    page.go_back()
    page.reload()
    expect(answer.locator(".verdict > strong")).to_have_text("neutrophil")
    page.emulate_media(media="print")
    expect(form.get_by_text("corrected by the reviewer; the model read red")).to_be_visible()
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
    page.emulate_media(media="screen")
    value(user, "granule colour", "pink").click()
    value(user, "granule type", "small").press("Backspace")
    expect(answer).not_to_contain_text("The model alone")


def test_a_verdict_saves_the_values_and_opens_with_them_again(visit, clinic):
    user = visit(clinic.base_url, clinic.key, **LAPTOP)
    listed = clinic.get("/cases?finding=eosinophil&state=open").json()["cases"][0]["id"]
    page = user.page
    page.goto(f"{user.url}#white-cells/worklist/{listed}?finding=eosinophil&state=open&sort=date")
    value(user, "granule colour", "pink").click()
    value(user, "granule type", "small").click()
    page.keyboard.press("a")
    expect(page.get_by_role("radio", name="neutrophil")).to_be_checked()
    assert_accessible(page)
    page.keyboard.press("M")  # with Caps Lock
    page.keyboard.press("Enter")
    expect(page).not_to_have_url(re.compile(f"/{listed}\\?"))
    (verdict,) = clinic.get(f"/cases/{listed}").json()["verdicts"]
    assert verdict["concepts"] == {"granule_colour": "pink", "granule_type": "small"}
    assert verdict["labels"]["monocyte"]
    page.go_back()
    expect(value(user, "granule type", "small")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".verdicts")).to_contain_text("corrected: monocyte. granule colour: pink.")


def test_images_are_described_by_keyboard_into_a_table_that_training_reads(visit, clinic, folder):
    user = visit(clinic.base_url, clinic.key, **LAPTOP)
    page = user.open("white-cells", "describe")
    page.evaluate("localStorage.setItem('conceptlens.descriptions.white-cells', '{\"salt\": 0}')")
    page.reload()
    add_folder(user, folder)
    sheet, shown, blind = user.region("Description"), [], []
    for number in range(40):
        expect(page.locator(".heading")).to_contain_text(f"{number} image")
        expect(sheet).to_be_visible()
        shown.append(user.region("Image").locator("> .hint").inner_text())
        if number == 1:
            user.settle()
            assert_accessible(page)
        if sheet.get_by_text("No guesses for this image").count():
            expect(sheet.locator(".values .guess")).to_have_count(0)
            blind.append(shown[-1])
            for key in "1" * 12:
                page.keyboard.press(key)
        elif number % 2:
            page.keyboard.press("b")
        if number == 20:
            page.reload()
            expect(page.get_by_text("Add the same folder again")).to_be_visible()
            add_folder(user, folder)
            expect(user.region("Image")).to_contain_text(shown[-1])
        page.keyboard.press("Enter")
    expect(page.get_by_text("No image is left")).to_be_visible()

    arguments = ["--model", "white-cells", "--out", folder.parent / "next.csv", "--count", 3]
    command("describe", folder, *arguments)
    with (folder.parent / "next.csv").open(encoding="utf-8-sig") as file:
        assert [row["file"][2:] for row in csv.DictReader(file)][:3] == shown[:3]
    table, rows = downloaded(user, folder)
    by_name = {row["file"][2:]: row for row in rows}
    assert len(set(shown)) == len(rows) == 40 and 0 < len(blind) < 12
    for number, name in enumerate(shown):
        row = by_name[name]
        is_set = name in blind or number % 2
        assert row["cell_size (how)"] == ("set" if is_set else "confirmed")
        assert (row["cell_size"] != row["cell_size (model's guess)"]) == bool(is_set)
    concepts = conceptlens.load("white-cells")._model.concepts
    dataset = read_dataset(table, not_labels=["cell_size"])
    assert len(dataset.labels) == 5 and concepts_from(dataset, ["cell_size"])
    assert (read_descriptions(dataset, concepts)[0] >= 0).all()
    assert (fair_descriptions(dataset, concepts)[0] >= 0).all(1).sum() == len(blind)
    user.press("Discard")
    page.keyboard.press("Escape")
    expect(page.locator(".heading")).to_contain_text("40 images described")


def test_a_typed_vocabulary_stays_text_on_a_phone(visit, clinic, folder):
    user = visit(clinic.base_url, clinic.key, **PHONE)
    page = user.open("breast", "describe")
    user.press("Vocabulary")
    page.get_by_role("textbox").fill("Rim")
    user.press("Use it")
    assert "needs a name" in page.get_by_role("textbox").evaluate("e => e.validationMessage")
    page.get_by_role("textbox").fill('label: a, b\n<b>Rim</b>: =1+1; thin, "pale"\nDepth: number')
    user.press("Use it")
    add_folder(user, folder)
    value(user, "<b>Rim</b>", "=1+1").click()
    page.get_by_label("Depth").fill("2.5")
    user.press("Confirm and go on")
    value(user, "<b>Rim</b>", 'thin, "pale"').click()
    user.settle()
    assert_accessible(page)
    _, rows = downloaded(user, folder)
    described = sorted((row["label"], row["<b>Rim</b>"], row["Depth"]) for row in rows)
    assert described == [("", "'=1+1", "2.5"), ("", 'thin, "pale"', "")]


def test_another_labs_images_get_their_differences_a_table_and_a_command(
    visit, clinic, cells, tmp_path
):
    user = visit(clinic.base_url, clinic.key, **LAPTOP)
    page = user.open("white-cells")
    darker = [ImageEnhance.Brightness(each.resize((30, 30))).enhance(0.5) for each in cells[::4]]
    files = {f"{number}.png": encoded(each) for number, each in enumerate(darker)}
    user.add(files)
    expect(page.locator(".lab-notice")).to_contain_text(
        re.compile("10 of your 10 .* darker.* sharp")
    )
    page.get_by_role("link", name="Adapt the model").click()
    page.get_by_label("Label of 0.png").select_option("basophil")
    page.get_by_label("Label of 2.png").select_option("eosinophil")
    expect(user.region("Label a few")).to_contain_text("basophil: 1 of 5")
    expect(user.region("Then adapt")).to_contain_text("adapt labels.csv --model white-cells --out")
    assert_accessible(page)
    for name, content in files.items():
        Image.open(io.BytesIO(content)).save(tmp_path / name)
    table, rows = downloaded(user, tmp_path / "beside")
    assert [row["label"] for row in rows] == ["basophil", "eosinophil", *[""] * 8]
    assert all(each.is_file() for each in read_dataset(table, keep_unlabelled=True).files)


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_every_view_is_accessible_and_fits(visit, clinic, screen):
    user = visit(clinic.base_url, clinic.key, **screen)
    for view in ("worklist", "case/start", "case/sample:malignant", "concepts", "teach", "model"):
        page = user.open("breast", view)
        page.reload()
        page.locator("main :is(h1, h2)").first.wait_for()
        user.settle()
        assert_accessible(page)
