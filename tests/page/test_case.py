import re

import numpy as np
import pytest
from playwright.sync_api import expect

import conceptlens
from dicoms import dicom
from helpers import disc, encoded

NOISE = np.random.default_rng(0).integers(0, 4096, (90, 120), np.uint16)
SEND_FILE = """([kind, name, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def numbers(cells):
    return [float(text.replace("−", "-").strip("<>%")) for text in cells.all_inner_texts()]


def probabilities(region):
    names = region.locator(".label-name").all_inner_texts()
    shown = numbers(region.locator(".probability"))
    return {name.replace(" ", "_"): value / 100 for name, value in zip(names, shown, strict=True)}


def as_shown(prediction):
    by_name = {label["name"]: label["probability"] for label in prediction["labels"]}
    return pytest.approx(by_name, abs=0.0011)


def test_a_case_shows_the_apis_numbers_and_a_chart_that_adds_up(user, site):
    page, image = user.open("tomato"), encoded(disc("green", 0))
    user.add({"leaf.png": image})
    prediction = site.post("/predict?model=tomato", content=image).json()
    expect(user.region("Probabilities")).to_be_hidden()
    user.numbers()
    assert probabilities(user.region("Probabilities")) == as_shown(prediction)

    label = prediction["labels"][2]
    user.region("Probabilities").locator("button.row").nth(2).click()
    expect(user.region("Why").locator("h2")).to_have_text(
        f"Why not {label['name'].replace('_', ' ')}?"
    )
    chart = user.region("Logits")
    steps = sorted(label["contributions"].values(), key=abs, reverse=True)
    expected = [label["baseline"], *steps, label["logit"]]
    assert numbers(chart.locator(".number")) == pytest.approx(expected, abs=0.006)
    widths = [bar.bounding_box()["width"] for bar in chart.locator(".bar").all()]
    assert widths[0] / widths[1] == pytest.approx(abs(steps[0] / steps[1]), rel=0.02)

    concept = prediction["concepts"][3]
    row = chart.get_by_role("button", name=concept["name"])
    expect(row).to_contain_text(f"{abs(concept['activation']):.2f})")
    row.click()
    detail = user.see("Chosen concept")
    expect(detail.locator("h2")).to_have_text(f"{concept['id']} {concept['name']} model-labelled")
    expect(detail.locator(".filmstrip img")).to_have_count(7)
    expect(detail.get_by_text("SYNTHETIC")).to_be_visible()
    assert "leaf" not in page.url + page.title()


HEAT = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let orange = 0;
  for (let at = 0; at < data.length; at += 4)
    orange += Math.sign(data[at] - data[at + 2]) * data[at + 3];
  return orange;
}"""


def test_a_concept_that_speaks_for_a_finding_by_being_low_is_orange_and_says_low(user, site):
    page, model = user.open("tomato"), conceptlens.load("tomato")
    image = encoded(model.sample("healthy", caption=False))
    user.add({"leaf.png": image})
    prediction = model.predict(image)
    label, concept = max(
        (
            (label, each)
            for label in prediction.labels
            for each in prediction.concepts
            if each.activation < 0
        ),
        key=lambda pair: (
            pair[0].contributions[pair[1].id] * (pair[0].name not in prediction.predicted)
        ),
    )
    page.get_by_label("Label to explain").select_option(label.name)
    row = user.region("Why").get_by_role("button", name=concept.name)
    expect(row).to_contain_text("low here")
    expect(row).to_contain_text("speaks for")
    row.hover()
    assert page.locator(".heat").evaluate(HEAT) > 0


def test_the_image_can_be_zoomed_panned_and_windowed(user):
    page = user.open("chestxray14")
    user.add({"ramp.png": encoded(np.tile(np.arange(256, dtype=np.uint8), (256, 1)))})
    scan, frame = page.locator(".scan"), page.locator(".frame")
    whole = scan.bounding_box()
    assert whole["width"] > 400
    frame.press("+")
    zoomed = scan.bounding_box()
    frame.press("ArrowRight")
    assert zoomed["width"] == pytest.approx(1.5 * whole["width"], abs=1)
    assert scan.bounding_box()["x"] < zoomed["x"] < whole["x"]

    def grey(at):
        return scan.evaluate(
            f"canvas => canvas.getContext('2d').getImageData({4 * at}, 9, 1, 1).data[0]"
        )

    page.get_by_label("Window").fill("128")
    assert [grey(60), grey(96), grey(200)] == pytest.approx([0, 64, 255], abs=3)
    user.press("Reset view")
    assert (grey(96), scan.bounding_box()["width"]) == (pytest.approx(96, abs=1), whole["width"])


def test_a_probability_just_under_its_threshold_doesnt_look_equal_to_it(user):
    shown = user.open("ecr").evaluate(
        "import('./page/js/format.js').then(format => format.percentsApart(0.14996, 0.15))"
    )
    assert shown == ["14.996%", "15.000%"]


def test_picture_and_probabilities_follow_a_dragged_slider_until_it_is_reset(user, site):
    page, image = user.open("tomato"), encoded(disc("green", 0))
    user.add({"leaf.png": image})
    what_if = user.region("What if?")
    before, picture = probabilities(what_if), what_if.locator("img").get_attribute("src")
    concept = site.get("/models/tomato").json()["concepts"][0]

    slider = what_if.get_by_role("slider").first
    slider.hover()
    box = slider.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] - 20, box["y"] + box["height"] / 2, steps=8)
    page.mouse.up()
    user.settle()
    query = {"model": "tomato", "set": f"{concept['id']}:{concept['range'][0]}"}
    assert probabilities(what_if) == as_shown(
        site.post("/intervene", params=query, content=image).json()
    )
    left, right = (each.get_attribute("src") for each in what_if.locator("img").all())
    assert left == picture != right
    expect(what_if.locator("figcaption").last).to_contain_text("SYNTHETIC")

    user.press("Reset")
    expect(what_if.locator("img")).to_have_attribute("src", picture)
    assert probabilities(what_if) == before


def test_a_counterfactual_moves_the_sliders_to_another_label(user, shape):
    page = user.open("ecr")
    user.add({"a.png": shape("green", "circle")})
    expect(user.region("Answer").locator(".verdict")).to_contain_text("No finding")
    page.get_by_label("What would make this").select_option("large polygon")
    user.press("Find the least change")
    what_if = user.region("What if?")
    expect(what_if.locator(".answer")).to_contain_text("by 0.1 in the logit, moves 1 concept.")
    expect(what_if.locator(".verdict strong")).to_contain_text("large polygon")
    expect(what_if.locator(".changes")).to_contain_text("shape: circle →")
    expect(what_if.locator(".slider.changed")).to_contain_text("shape")


def test_a_dicom_is_shown_with_warnings_and_thresholds_and_prints_on_one_page(user, site):
    page = user.open("chestxray14")
    scan = dicom(NOISE, bits=12, Modality="CT", BodyPartExamined="HEAD", PatientName="Roe^Jo")
    user.add({"Roe Jo": scan})
    expect(page.get_by_text("Unfamiliar image.")).to_be_visible()
    expect(page.get_by_text("Not what this model is for.").first).to_be_visible()
    expect(page.locator("#tray .tag")).to_have_text(["unfamiliar", "unsuited"])
    expect(user.region("Answer").locator("strong").first).to_have_text("Not assessed")
    expect(page.locator(".heat")).to_have_count(0)
    assert page.locator(".scan").evaluate("image => [image.width, image.height]") == [1024, 768]
    user.numbers()
    result = user.region("Probabilities")
    labels = site.post("/predict?model=chestxray14", content=scan).json()["labels"]
    thresholds = [100 * label["threshold"] for label in labels]
    assert numbers(result.locator("button .number.hint")) == pytest.approx(thresholds, abs=0.06)

    user.numbers()
    page.get_by_label("Label to explain").select_option("Effusion")
    for slider in user.region("What if?").get_by_role("slider").all():
        slider.press("End")
    user.settle()
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
    page.emulate_media(media="print")
    for printed in (page.locator(".disclaimer"), user.region("Why"), user.region("What if?")):
        expect(printed).to_be_visible()

    stored = "[localStorage, sessionStorage].flatMap(Object.values).join() + document.cookie"
    user.page.emulate_media(media="screen")
    user.press("Reset")
    assert page.evaluate(stored) == site.key
    sent = [f"{each.url} {each.headers}" for each in user.requests]
    assert "Roe" not in "".join([*sent, page.title(), site.log()])


def test_a_measured_concept_is_shown_in_its_units(user, site):
    listed, image = site.get("/models").json(), encoded(disc("green", 0))
    listed["models"][0]["concepts"][0]["scale"] = [50, 2]
    user.page.route("**/models", lambda route: route.fulfill(json=listed))
    user.page.route("**/models/tomato", lambda route: route.fulfill(json=listed["models"][0]))
    user.open("tomato")
    user.add({"leaf.png": image})
    own = site.post("/predict?model=tomato", content=image).json()["concepts"][0]
    text = f"{50 + 2 * own['activation']:.4g}"
    user.numbers()
    expect(user.region("Logits").get_by_role("button", name=own["name"])).to_contain_text(
        f"({text})"
    )
    expect(user.region("What if?").locator(".slider .value").first).to_have_text(text)


def test_images_come_by_sample_drop_and_paste_and_a_bad_file_spoils_nothing(user, shape):
    page = user.open("ecr")
    user.press("warm", within="Try a sample")
    expect(user.region("Image").locator("figcaption")).to_contain_text("SYNTHETIC")
    page.evaluate(SEND_FILE, ["drop", "notes.pdf", list(b"%PDF-1.7")])
    expect(page.get_by_role("alert")).to_contain_text("not a PNG")
    page.evaluate(SEND_FILE, ["paste", "<img src=x>.png", list(shape("red", "circle"))])
    expect(page.locator("h1")).to_have_text("<img src=x>.png")
    expect(page.locator("#tray .open")).to_contain_text(["Sample: warm", "Not read", "warm"])

    page.get_by_label("Show only the 1 not read").check()
    expect(page.locator("#tray .open:visible")).to_have_count(1)
    page.get_by_label("Show only the 1 not read").uncheck()

    page.locator("#model").select_option("tomato")
    expect(page.locator("#tray .open")).to_contain_text(["Not read", "unfamiliar"])
    expect(page.locator("#tray .open")).to_have_count(2)
    user.press("Samples")
    expect(user.region("Try a sample")).to_contain_text("healthy")
    user.press("Clear")
    expect(page.get_by_text("Drop images here")).to_be_visible()


def test_a_dropped_folder_gives_the_images_in_it_and_below_it(user, shape, tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("a.png", "inner/b.png", ".hidden"):
        (tmp_path / name).write_bytes(shape("red", "circle"))
    page = user.open("ecr")
    user.drop(tmp_path)
    paths = [f"{tmp_path.name}/{name}" for name in ("a.png", "inner/b.png")]
    expect(page.locator("#tray .open")).to_have_text([f"{path}warm" for path in paths])
    expect(page.locator("h1")).to_have_text(paths[0])


def test_a_case_is_reviewed_with_the_keyboard_alone(user, shape):
    page = user.open("ecr")
    user.add({"a.png": shape("red", "square"), "b.png": shape("green", "circle")})

    def tab_to(target):
        for _ in range(30):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("Tab never reaches it")

    tab_to(page.locator("#tray .open").first)
    page.keyboard.press("ArrowDown")
    expect(page.locator("h1")).to_have_text("b.png")
    tab_to(page.locator("summary"))
    page.keyboard.press("Enter")
    tab_to(size := user.region("Logits").get_by_role("button", name="size"))
    page.keyboard.press("Enter")
    expect(user.region("Chosen concept").locator("h2")).to_contain_text("size")
    expect(size).to_be_focused()
    tab_to(page.get_by_role("slider", name="colour"))
    page.keyboard.press("Home")
    expect(user.region("What if?").locator(".changes")).to_have_text("colour: green → red")


def test_a_busy_server_is_waited_for(user, shape):
    page = user.open("ecr")
    busy = {"status": 503, "headers": {"Retry-After": "0"}}
    page.route("**/predict?*", lambda route: route.fulfill(**busy), times=2)
    user.add({"a.png": shape("red", "circle")})
    expect(user.region("Answer").locator(".verdict strong")).to_have_text("warm")
    expect(page.get_by_role("alert")).to_have_count(0)
