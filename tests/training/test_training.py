import signal
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

import conceptlens
import forked
from conceptlens.bundle.store import Bundle
from conceptlens.errors import InvalidData, InvalidRequest
from conceptlens.labels import Columns, read_dataset
from conceptlens_training.core.graph_weights import recover_weights
from conceptlens_training.core.loop import Diverged
from conceptlens_training.data.filling import _write_split
from conceptlens_training.data.shortcuts import replace_region
from conceptlens_training.data.splitting import SplitConfig, with_splits
from conceptlens_training.export import bundle as exporting
from conceptlens_training.export.parity import ExportMismatch
from conceptlens_training.methods import open_run, read_config
from conceptlens_training.methods.clap.config import ClapTraining
from conceptlens_training.methods.clap.model import new_model
from conceptlens_training.methods.clap.model_stage import ModelStage
from dicoms import dicom
from helpers import ROOT, command, disc, encoded, exported, marks, trained

TINY = {"steps": 4, "batch_size": 8, "clap": {"width": 4}, "editor": {"width": 4, "batch_size": 4}}


@pytest.fixture
def few(discs, tmp_path):
    rows = [f"{discs}/{colour}/{i}.png,{colour}" for colour in ("red", "blue") for i in range(20)]
    (tmp_path / "few.csv").write_text("\n".join(["file,label", *rows]))
    return tmp_path / "few.csv"


def quickly(data, out, **settings):
    return trained("clap", data, out, **{**TINY, **settings})


def test_a_killed_training_resumes_to_the_same_weights(few, tmp_path):
    (tmp_path / "c.toml").write_text(
        "steps = 60\nbatch_size = 8\nclap.width = 16\neditor = {width = 4, steps_ratio = 0.1}"
    )
    arguments = ["train", "clap", few, "--config", tmp_path / "c.toml", "--out"]
    process = forked.start([*arguments, tmp_path / "a"], streams=tmp_path)
    while not (tmp_path / "a/model/last.safetensors").exists() and process.is_alive():
        time.sleep(0.01)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert "resuming" in command(*arguments, tmp_path / "a").stderr
    trained("clap", few, tmp_path / "b", tmp_path / "c.toml", device="auto")
    for stage in ("model", "editor"):
        resumed, whole = (open_run(tmp_path / name).load(stage, "last") for name in "ab")
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_run_is_resumed_only_with_its_own_settings_and_data(few, tmp_path):
    assert any("No groups are known" in note for note in quickly(few, tmp_path / "run"))
    quickly(few, tmp_path / "run", about={"title": "New"})
    with pytest.raises(InvalidData, match="differs in: seed"):
        quickly(few, tmp_path / "run", seed=1)
    few.write_text(few.read_text().rpartition("\n")[0])
    with pytest.raises(InvalidData, match="differs in: data"):
        quickly(few, tmp_path / "run")
    with pytest.raises(InvalidRequest, match="isn't a run"):
        quickly(few, tmp_path)


def test_mended_files_leave_the_list_of_skipped_ones(few, tmp_path):
    with few.open("a") as table:
        table.write("\ngreen.png,green")
    (tmp_path / "green.png").write_text("not yet an image")
    with pytest.raises(InvalidData, match="No readable training image has the label 'green'"):
        quickly(few, tmp_path / "run")
    assert "green.png" in (tmp_path / "run/skipped.csv").read_text()
    disc("green", 1).save(tmp_path / "green.png")
    quickly(few, tmp_path / "run", steps=1)
    assert not (tmp_path / "run/skipped.csv").exists()


def test_nan_stops_the_training_with_advice(few, tmp_path):
    with pytest.raises(Diverged, match="learning_rate"):
        quickly(few, tmp_path / "run", learning_rate=1e30)


def test_the_best_checkpoint_holds_the_weights_that_were_best_on_validation(
    few, tmp_path, monkeypatch
):
    scores, weights = iter([0.1, 0.9, 0.5, 0.2]), []

    def validate(stage, progress):
        weights.append({n: w.clone() for n, w in stage.model.state_dict().items()})
        return {"score": next(scores)}

    monkeypatch.setattr(ModelStage, "validate", validate)
    quickly(few, tmp_path / "run", editor={"steps_ratio": 0})
    best = open_run(tmp_path / "run").load("model", "best")
    torch.testing.assert_close(best, weights[1], rtol=0, atol=0)
    assert not torch.equal(best["head.weight"], weights[-1]["head.weight"])


def test_sparsity_takes_needless_concepts_out_of_the_bundle(few, tmp_path):
    settings = {"width": 4, "concepts": 6, "label_weight": 2000, "sparsity": 300}
    quickly(
        few,
        tmp_path / "run",
        steps=120,
        learning_rate=0.02,
        clap=settings,
        editor={"steps_ratio": 0},
    )
    live = open_run(tmp_path / "run").load("model", "best")["active"].nonzero()[:, 0].tolist()
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "b"))
    assert len(live) < 6 and [each.id for each in model.info().concepts] == [f"c{i}" for i in live]
    assert [model.predict(disc(c, 9999)).predicted for c in ("red", "blue")] == [["red"], ["blue"]]


def test_pale_flat_drawings_export(tmp_path):
    for number in range(40):
        pixels = np.full((64, 64, 3), 180 + number, np.uint8)
        pixels[20:23, 20 : 26 + 6 * (number % 2)] = (160, 40, 40)
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(encoded(pixels))
    quickly(tmp_path / "data", tmp_path / "run", colour="rgb", editor={"steps_ratio": 0})
    assert conceptlens.load(exported(tmp_path / "run", tmp_path / "b")).info().concepts


def test_grey_images_give_a_grey_model(marks_table, tmp_path):
    quickly(marks_table, tmp_path, steps=1)
    assert open_run(tmp_path).record.preprocessing.channels == 1


@pytest.mark.parametrize("size", [128, 256])
def test_larger_images_train_export_and_draw(few, tmp_path, size):
    quickly(few, tmp_path / "run", image_size=size)
    exported(tmp_path / "run", tmp_path / "b")
    model = conceptlens.load(tmp_path / "b")
    assert model.info().preprocessing.size == size
    assert model.intervene(disc("red", 1), {"c0": 0}, caption=False).picture().size == (256, 256)


def test_the_papers_config_trains_its_network(few, tmp_path):
    trained("clap", few, tmp_path / "run", ROOT / "configs/paper/plantvillage.toml", steps=2)
    network = new_model(open_run(tmp_path / "run"))
    counts = [
        sum(p.numel() for p in part.parameters()) for part in (network.backbone, network.decoder)
    ]
    assert counts == [374_976, 655_043]
    exported(tmp_path / "run", tmp_path / "b")
    with pytest.raises(conceptlens.ConceptLensError) as error:
        conceptlens.load(tmp_path / "b").locate(disc("red", 1))
    assert error.value.code == "unsupported"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_run_trained_on_cuda_exports(few, tmp_path):
    assert any("cuda" in note for note in quickly(few, tmp_path / "run", device="cuda"))
    assert conceptlens.load(exported(tmp_path / "run", tmp_path / "b")).info().concepts


def test_export_fails_if_onnx_and_torch_disagree(frozen, tmp_path, monkeypatch):
    convert = exporting.to_onnx

    def convert_then_drift(source):
        content = convert(source)
        if "style" in source.inputs:
            source.module.clap.mean += 0.1
        return content

    monkeypatch.setattr(exporting, "to_onnx", convert_then_drift)
    with pytest.raises(ExportMismatch, match="batch size 1"):
        exported(frozen / "runs/finished", tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_a_bundle_gives_back_the_runs_weights(trained_bundle, discs_run):
    recovered = recover_weights(Bundle.read(trained_bundle).files)
    for name, tensor in open_run(discs_run).load("model", "best").items():
        assert torch.equal(recovered[f"clap.model.{name}"], tensor)


def test_radiographs_are_never_flipped(tmp_path):
    with pytest.raises(InvalidData, match="radiographs"):
        ClapTraining(augment={"flips": "horizontal"}, intended_use={"modality": ["dx"]})
    for index in range(8):
        (tmp_path / "data" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        file = dicom(marks(0, 0, index), Modality="CR")
        (tmp_path / "data" / str(index % 2) / f"IM{index}").write_bytes(file)
    with pytest.raises(InvalidData, match="radiographs"):
        quickly(tmp_path / "data", tmp_path / "run", augment={"flips": "all"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stepz = 1", "stepz: no such setting"),
        ("steps = 0", "steps"),
        ("steps: 1", "valid TOML"),
        ('intended_use.modality = "DX"', "modality: it must be a list"),
        ("intended_use.ages = [1, 2, 3]", "ages: The list should have at most 2 items, not 3"),
        ("about = 1", "about: it must hold named fields"),
        ("batch_size = 100_000_000", "batch_size"),
        pytest.param("steps = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InvalidData, match=cause):
        read_config("clap", tmp_path / "c.toml", {})


def test_an_empty_config_is_noted(tmp_path):
    notes = []
    (tmp_path / "c.toml").write_text("# steps = 1\n")
    assert read_config("clap", tmp_path / "c.toml", {}, note=notes.append) == ClapTraining()
    assert "holds no settings" in notes[0]


def test_made_splits_keep_groups_whole_and_share_out_each_label(marks_table):
    dataset = with_splits(read_dataset(marks_table), SplitConfig(val=0.2, test=0.2))
    assert len({*zip(dataset.groups, dataset.splits, strict=True)}) == 100
    for split, share in (("train", 0.6), ("val", 0.2), ("test", 0.2)):
        held = np.nansum(dataset.targets[dataset.rows_of(split)], 0) / np.nansum(dataset.targets, 0)
        np.testing.assert_allclose(held, share, atol=0.07)


def test_the_written_split_reads_back_whatever_other_columns_hold(discs, tmp_path):
    cells = ["a|b,Roe,0,=1", "No Finding,Roe,1,-2", "b,Doe,1,", ",Doe,2,x"]
    rows = [f"{discs}/red/{number}.png,{row}" for number, row in enumerate(cells)]
    (tmp_path / "t.csv").write_text("\n".join(["file,findings,who,visit,note", *rows]))
    chosen = Columns(group="who")
    given = read_dataset(tmp_path / "t.csv", chosen, keep_unlabelled=True)
    _write_split(tmp_path / "split.csv", given)
    text = (tmp_path / "split.csv").read_text()
    assert "Roe" not in text and ",=1" not in text
    again = read_dataset(tmp_path / "split.csv", keep_unlabelled=True)
    np.testing.assert_array_equal(again.targets, given.targets)
    assert all(again.column(name) == given.column(name) for name in ("visit", "note"))


def test_a_given_test_split_is_kept_but_for_a_group_that_also_trains(marks_table):
    given = ["test"] * 98 + ["train"] * 402
    dataset = with_splits(replace(read_dataset(marks_table), splits=given), SplitConfig())
    groups = dataset.group_numbers()
    assert groups[97] == groups[98]
    kept = np.flatnonzero(groups[:98] != groups[98]).tolist()
    assert dataset.rows_of("test").tolist() == kept and len(dataset.rows_of("val"))
    assert len({*zip(groups, dataset.splits, strict=True)}) == len(set(groups))


def test_a_replaced_background_leaves_the_object_and_brings_no_other():
    red, blue = (
        torch.tensor(np.array(disc(colour, seed))).permute(2, 0, 1)[None] / 255
        for colour, seed in (("red", 1), ("blue", 2))
    )
    replaced = replace_region(red, blue * 0.5, "background")
    torch.testing.assert_close(replaced[..., 30:34, 30:34], red[..., 30:34, 30:34])
    torch.testing.assert_close(replaced[..., :4, :4], blue[..., :4, :4] * 0.5)
    blueness = [(each[0, 2] - each[0, 0]).clamp(min=0).sum() for each in (replaced, blue * 0.5)]
    assert blueness[0] < 0.05 * blueness[1]


def test_copies_stay_in_one_split_and_lateral_views_arent_trained_on(tmp_path):
    rows = ["file,label,split"]
    for n in range(48):
        image = disc(colour := ("red", "blue")[n % 2], n % 40)
        (tmp_path / f"{n}.dcm").write_bytes(dicom(image, ViewPosition="LL" if n == 9 else "PA"))
        rows.append(f"{n}.dcm,{colour},{'train' if n < 34 else 'test'}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    notes = quickly(tmp_path / "t.csv", tmp_path / "run", intended_use={"view": ["PA"]})
    assert notes[0].startswith("Data: 48 images") and "blue 24, red 24" in notes[2]
    assert "Moved to the split of their group or their copies: 8 images." in notes
    done = read_dataset(tmp_path / "run/split.csv")
    split_of = {int(file.stem): split for file, split in zip(done.files, done.splits, strict=True)}
    assert [n for n in split_of if split_of[n] == "test"] == list(range(34, 40))
    assert all(split_of[n] == split_of[n - 40] for n in range(40, 48))
    assert 9 not in split_of and "view is 'LL'" in (tmp_path / "run/skipped.csv").read_text()
