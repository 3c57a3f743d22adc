"""The Python interface as a notebook uses it."""

import io

import nbformat
import numpy as np
import pydicom
import pytest
from nbclient import NotebookClient

import conceptlens
from dicoms import dicom
from helpers import ROOT, disc


def test_arrays_and_datasets_score_like_their_files(model):
    image = disc("red", 1)
    expected = model.predict(image).labels[0].logit
    pixels = np.asarray(image)
    for given in (pixels, pixels / 255, pydicom.dcmread(io.BytesIO(dicom(image)))):
        assert model.predict(given).labels[0].logit == pytest.approx(expected, abs=1e-4)
    with pytest.raises(conceptlens.ConceptLensError, match=r"\(height, width\).*\(2, 3, 64, 64\)"):
        model.predict(np.zeros((2, 3, 64, 64), np.uint8))


def test_results_have_a_short_repr(model):
    image = disc("red", 1)
    results = [model.traverse(image), model.locate(image), model.counterfactual(image, "blue")]
    assert max(len(repr(each)) for each in (*results, model.predict(image), model.info())) < 500


@pytest.mark.training
def test_the_example_notebook_runs_and_shows_pictures_and_tables(tmp_path):
    notebook = nbformat.read(ROOT / "docs/example.ipynb", as_version=4)
    client = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": str(tmp_path)}})
    client.execute()

    def shown_by(call):
        (cell,) = (cell for cell in notebook.cells if call in cell.source)
        return cell.outputs[-1].data

    for call in (".locate(", ".traverse(", ".counterfactual("):
        assert "image/png" in shown_by(call)
    for call in (".predict(", ".compare("):
        assert "<table" in shown_by(call)["text/html"]
