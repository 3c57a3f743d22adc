"""Where backbones come from, how they are cut, and what is refused."""

import json
import shutil
import socket

import httpx
import huggingface_hub
import pytest
import torch
from huggingface_hub import errors

from conceptlens.errors import InvalidData, NotFound
from conceptlens_training.backbones.backbone import Backbone
from conceptlens_training.backbones.libraries import fetch
from conceptlens_training.backbones.sources import DEFAULT_BACKBONE
from signs import write_backbone, write_timm_backbone


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    return write_timm_backbone(tmp_path_factory.mktemp("timm") / "mobilenet")


def rebuilt_gives_the_same(backbone, layers, size):
    stored = backbone.state_dict(prefix="backbone.") | backbone.stored_description()
    again = Backbone.rebuilt(stored, layers, size, context=0)
    again.load_state_dict(backbone.state_dict())
    images = torch.rand(2, 3, size, size)
    return torch.allclose(backbone(images), again(images), atol=1e-5)


def test_a_published_timm_model_is_fetched_by_name_at_its_tested_commit():
    """Some package caches hold no MobileNet."""
    try:
        network, description = fetch(DEFAULT_BACKBONE.removeprefix("timm/"))
    except NotFound:
        try:
            network, description = fetch("timm/resnet18.a1_in1k")
        except NotFound as error:
            pytest.skip(str(error))
    assert description.library == "timm" and len(description.name.partition("@")[2]) == 40
    assert Backbone(network, description, (), 224).grid == 14


@pytest.mark.parametrize(
    "architecture, channels",
    [
        ("mobilenetv3_small_100", [16, 24, 288]),
        ("mobilenetv4_conv_small", [32, 64, 576]),
        ("resnet10t", [64, 128, 256]),
        ("test_vit", [64]),
    ],
)
def test_a_timm_model_is_cut_at_its_last_wide_map_of_stride_16(tmp_path, architecture, channels):
    network, description = fetch(str(write_timm_backbone(tmp_path / "model", architecture)))
    whole = sum(each.numel() for each in network.parameters())
    backbone = Backbone(network, description, (), 96)
    assert (backbone.channels, backbone.grid) == (channels, 6)
    assert sum(each.numel() for each in backbone.parameters()) < 0.7 * whole
    assert rebuilt_gives_the_same(backbone, (), 96)


def test_the_top_block_of_a_timm_model_is_all_that_comes_after_the_map_below(mobilenet):
    backbone = Backbone(*fetch(str(mobilenet)), (), 64)
    backbone.upper_blocks(1)[0].requires_grad_(True)
    lower, middle, top = backbone.maps(torch.rand(2, 3, 64, 64))
    assert top.requires_grad and not (lower.requires_grad or middle.requires_grad)
    learning = {name for name, each in backbone.named_parameters() if each.requires_grad}
    assert {"pretrained.blocks.2.0.conv_pw.weight", "pretrained.expansion.0.weight"} <= learning


@pytest.mark.parametrize("kind", ["vit", "siglip", "clip"])
def test_a_plain_transformers_tokens_become_a_map_with_rows_and_columns(tmp_path, kind):
    backbone = Backbone(*fetch(str(write_backbone(tmp_path, kind))), (1,), 96)
    assert (backbone.grid, backbone.channels) == (12, [32])
    images = torch.zeros(2, 3, 96, 96)
    images[1, :, 16:24, 72:80] = 1
    moved = (backbone(images)[1] - backbone(images)[0]).norm(dim=-1)
    assert divmod(int(moved.argmax()), 12) == (2, 9)
    assert rebuilt_gives_the_same(backbone, (1,), 96)


@pytest.mark.parametrize("kind", ["resnet", "convnext"])
def test_a_cell_looks_at_its_own_place(tmp_path, kind):
    """A wide convolution centres a cell's view on its corner, which would shift every map."""
    backbone = Backbone(*fetch(str(write_backbone(tmp_path, kind))), layers=[1, 2], size=96)
    images = torch.rand(8, 3, 96, 96, generator=torch.Generator().manual_seed(0)).requires_grad_()
    backbone(images)[:, 5, 5].square().sum().backward()
    looked = images.grad.abs().sum((0, 1, 2))
    assert (looked * torch.arange(96)).sum() / looked.sum() == pytest.approx(5 * 8 + 3.5, abs=2)


def test_a_folder_needs_no_network(signs, mobilenet, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a connection was tried")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    assert fetch(str(signs / "backbone"))[1].name == "backbone"
    assert fetch(str(mobilenet))[1].name == "mobilenet"


def test_pickles_remote_code_and_missing_weights_are_refused(signs, tmp_path):
    folder = shutil.copytree(signs / "backbone", tmp_path / "backbone")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"depths": [2, 1, 1, 1]}))
    with pytest.raises(InvalidData, match="so it isn't pretrained"):
        fetch(str(folder))

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config | own_code))
    with pytest.raises(InvalidData, match="can't be used as a backbone"):
        fetch(str(folder))
    assert not (tmp_path / "ran").exists()

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InvalidData, match="Pickled weights aren't read"):
        fetch(str(folder))


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"architecture": "hf-hub:somebody/something"}, "no architecture"),
        ({"model_args": {"checkpoint_path": "weights.pth"}}, "would load other weights"),
        ({"architecture": "resnet18"}, "isn't pretrained|can't be used"),
    ],
)
def test_a_timm_config_cant_name_other_weights(mobilenet, tmp_path, change, cause):
    folder = shutil.copytree(mobilenet, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InvalidData, match=cause):
        fetch(str(folder))


@pytest.mark.parametrize("model_type", ["bit", "bert"])
def test_an_unusable_type_is_refused_before_its_weights_are_downloaded(
    tmp_path, monkeypatch, model_type
):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    asked = []

    def download(repository, file, revision):
        asked.append(file)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InvalidData, match="can't be used as a backbone"):
        fetch("somebody/something")
    assert set(asked) == {"config.json"}


@pytest.mark.parametrize(
    "error, cause",
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "no public model of that name"),
        (errors.RevisionNotFoundError, "has no commit 'abc'"),
        (errors.RemoteEntryNotFoundError, "has no config.json"),
    ],
)
def test_each_refusal_of_the_hub_gets_its_own_sentence(monkeypatch, error, cause):
    def download(repository, file, revision):
        response = httpx.Response(404, request=httpx.Request("GET", "http://127.0.0.1/"))
        raise error("404 Client Error.\n\nThe cause.", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises((NotFound, InvalidData), match=cause):
        fetch("somebody/something@abc")


def test_a_name_that_timm_doesnt_know_is_refused_without_a_download():
    with pytest.raises(NotFound, match="timm has no pretrained model"):
        fetch("mobilenet_v0")
