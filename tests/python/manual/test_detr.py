"""examples/detr.py agrees with the model's own processor. The first run downloads the model."""

import sys

import pytest
import torch
from PIL import Image

from support import manual
from support.oracle import assert_matches, put, randint, to_torch

pytest.importorskip("matplotlib")
pytest.importorskip("transformers")

from transformers.image_transforms import get_size_with_aspect_ratio

import detr
from photos import SAMPLE, load_photo

pytestmark = pytest.mark.skipif(manual.IN_A_BUNDLE, reason="a bundle's host cannot download DETR")

GREY_LEVEL = 1 / min(detr.STD)
"""The processor rounds to 8 bits after each of its two passes, and the example never does."""


@pytest.fixture(scope="module")
def model():
    network, processor = detr.load(detr.MODEL)
    return network.cpu(), processor


@pytest.fixture(scope="module")
def photo():
    return torch.tensor(load_photo(SAMPLE))


@pytest.fixture(scope="module")
def outputs(model, photo):
    """The network's, on the processor's own input."""
    network, processor = model
    return network(**processor(photo, return_tensors="pt"))


def their_objects(processor, outputs, photo, min_score):
    (found,) = processor.post_process_object_detection(outputs, min_score, [photo.shape[:2]])
    return found["scores"], found["labels"], found["boxes"]


def check_input(device, processor, photo):
    pixels = detr.preprocess(put(device, photo), detr.input_size(*photo.shape[:2]))
    expected = processor(photo, input_data_format="channels_last", return_tensors="pt")
    torch.testing.assert_close(
        to_torch(pixels), expected["pixel_values"], atol=1.05 * GREY_LEVEL, rtol=0
    )


def test_the_input_is_within_a_grey_level_of_the_processors(device, model, photo):
    check_input(device, model[1], photo[200:240])


@pytest.mark.parametrize("size", [(900, 1600), (2100, 1500), (500, 1334), (3, 3)], ids=str)
def test_so_is_that_of_noise_whether_it_shrinks_or_grows(model, size):
    check_input("cpu", model[1], randint(0, 256, *size, 3, dtype=torch.uint8))


def test_sizes_are_rounded_as_the_processor_rounds_them():
    for size in randint(20, 5000, 20_000, 2).tolist():
        assert detr.input_size(*size) == get_size_with_aspect_ratio(size, 800, 1333)


@pytest.mark.parametrize("min_score", [0.0, 0.9, 1.0])
def test_the_same_predictions_give_the_same_objects(device, model, photo, outputs, min_score):
    predictions = put(device, (outputs.logits[0], outputs.pred_boxes[0]))
    found = detr.postprocess(*predictions, *photo.shape[:2], min_score)
    assert_matches(found, their_objects(model[1], outputs, photo, min_score))


def test_the_example_finds_and_draws_what_the_processor_does(
    model, photo, outputs, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(sys, "argv", ["detr", "--out", str(tmp_path), "--min-score", "0.7"])
    monkeypatch.setattr(detr, "load", lambda name: model)
    detr.main()
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line.startswith("  ")]
    scores, _, boxes = their_objects(model[1], outputs, photo, 0.7)
    order = scores.argsort(descending=True)
    assert [row[1] for row in rows] == ["person", "tie"]
    assert [float(row[0]) for row in rows] == pytest.approx(scores[order].tolist(), abs=0.01)
    corners = [float(corner) for row in rows for corner in row[2:]]
    assert corners == pytest.approx(boxes[order].flatten().tolist(), abs=1)
    with Image.open(tmp_path / "detr.png") as picture:
        assert picture.height > picture.width > 500


def test_a_folder_with_no_model_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["detr", "--model", str(tmp_path)])
    with pytest.raises(SystemExit, match="cannot load"):
        detr.main()
