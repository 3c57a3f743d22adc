import hashlib
import itertools

from playwright.sync_api import expect

from conceptlens.bundle.store import Bundle, find
from conceptlens_training.core.feedback import read_feedback
from conceptlens_training.data.ecr import write_ecr
from conceptlens_training.methods.icsn.revise import IcsnRevision
from helpers import command, exported, serving

PENTAGON, CIRCLE, TRIANGLE, SQUARE, FREE = range(5)  # the shipped model's slots for shape


def teaching(user, images):
    page = user.open("ecr", "teach")
    user.add(images)
    user.press("c1 shape")
    return page


def move(user, slot):
    user.page.get_by_label("Slot to move to").select_option(str(slot))
    user.press("Move")


def rules(user, folder):
    """Those of the download, once `revise` has checked them."""
    feedback = read_feedback(user.download_feedback(folder))
    IcsnRevision(feedback, Bundle.read(find("ecr")).manifest)
    return [rule.model_dump(exclude={"concept"}, exclude_none=True) for rule in feedback.rules]


def test_moves_merges_and_retirements_never_contradict_each_other(user, shape, tmp_path):
    images = {form: shape("red", form) for form in ("pentagon", "circle", "triangle", "square")}
    digest = {form: hashlib.sha256(image).hexdigest() for form, image in images.items()}
    page = teaching(user, images)
    for slot, form in enumerate(images):
        row = user.region(f"Slot {slot}")
        expect(row.locator(".tile")).to_have_attribute("title", form)
        expect(row.get_by_alt_text("Prototype")).to_be_visible()

    page.locator(".tile[title=circle]").drag_to(user.region(f"Slot {PENTAGON}"))
    expect(user.region(f"Slot {PENTAGON}").locator(".tile")).to_have_count(2)
    for slot, heir in ((PENTAGON, TRIANGLE), (TRIANGLE, SQUARE)):
        user.region(f"Slot {slot}").get_by_label("Slot to merge into").select_option(str(heir))
        user.press("Merge", within=f"Slot {slot}")
    expect(user.region(f"Slot {SQUARE}").locator(".tile")).to_have_count(4)
    merged = [
        {"rule": "merge", "slots": (SQUARE, PENTAGON, TRIANGLE)},
        {"rule": "assign", "slot": SQUARE, "images": (digest["circle"],)},
    ]
    assert rules(user, tmp_path) == merged

    user.press("Retire", within=f"Slot {SQUARE}")
    expect(page.get_by_role("button", name="Retire")).to_have_count(0)
    user.region("Feedback").get_by_role("button", name="Undo").last.click()
    assert rules(user, tmp_path) == merged
    user.press("Retire", within=f"Slot {SQUARE}")
    user.press("Keep", within=f"Slot {PENTAGON}")
    before = rules(user, tmp_path)
    user.press("Remove circle")
    assert rules(user, tmp_path) == before  # the tray is no part of the feedback
    for form in ("square", "triangle"):
        page.locator(f".tile[title={form}]").click()
    move(user, FREE)
    page.get_by_label("Not new").check()
    user.region(f"Slot {FREE}").get_by_title("triangle").click()
    user.press("Put back")
    assert rules(user, tmp_path) == [
        {"rule": "forbid", "slot": TRIANGLE},
        {"rule": "forbid", "slot": SQUARE},
        {"rule": "assign", "slot": PENTAGON, "images": (digest["circle"],)},
        {"rule": "assign", "slot": FREE, "images": (digest["square"],)},
    ]
    before = rules(user, tmp_path)
    user.press("Clear")
    page.reload()
    assert rules(user, tmp_path) == before


def test_a_new_shape_is_taught_revised_exported_and_served(user, visit, shape, tmp_path):
    kinds = itertools.product(("red", "green", "blue", "yellow"), ("large", "small"), (1, 2))
    halves = {f"{c}-{s}-{n}.png": shape(c, "half-circle", s, n) for c, s, n in kinds}
    (tmp_path / "IMAGES").mkdir()
    for name, content in halves.items():
        (tmp_path / "IMAGES" / name).write_bytes(content)
    write_ecr(tmp_path / "DATA", "plain", 0, 150, 60, lambda done, total: None)

    page = teaching(user, {"known.png": shape("red", "circle"), **halves})
    user.press(f"Select unfamiliar ({len(halves)})")
    move(user, FREE)
    page.get_by_label("Name of the new value").fill("half-circle")
    user.download_feedback(tmp_path)
    revise, export, serve = user.commands()
    command(*revise, "--steps", 25, cwd=tmp_path)
    exported(tmp_path / export[1], tmp_path / export[-1])

    assert "--annotations" in serve
    with serving(*serve[1:], cwd=tmp_path) as corrected:
        later = visit(corrected.base_url, corrected.key)
        later.open(serve[1], "teach")
        unseen = {"new.png": shape("red", "half-circle", seed=9), "old.png": shape("red", "circle")}
        later.add(unseen)
        later.press("c1 shape")
        taught = later.region(f"Slot {FREE}")
        expect(taught.locator("h2")).to_contain_text("half-circle")
        expect(taught.locator(".tile")).to_have_attribute("title", "new.png")
        expect(later.region(f"Slot {CIRCLE}").locator(".tile")).to_have_attribute(
            "title", "old.png"
        )
        later.go("Case")
        expect(later.region("Answer")).to_contain_text("learned no labels for images whose")
        expect(later.region("Answer")).to_contain_text("half-circle")


def test_a_model_without_slots_points_to_one_with_them(user):
    page = user.open("tomato", "teach")
    page.get_by_role("link", name="Teach ecr").click()
    expect(page.get_by_text("Add images of your own")).to_be_visible()
    expect(page.get_by_role("button", name="Download feedback")).to_be_disabled()
