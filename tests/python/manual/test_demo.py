import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from PIL import ExifTags, Image

from support.oracle import assert_matches, put, randint

pytest.importorskip("matplotlib")

import demo
from photos import load_photo

PHOTO = randint(0, 256, 30, 40, 3, dtype=torch.uint8).numpy()
GREY = PHOTO[..., 0]


def run_demo(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["demo", *map(str, arguments)])
    monkeypatch.setattr("detfuse.cuda.device_count", lambda: 0)
    demo.main()


def test_the_pipeline_agrees_with_pytorch(device):
    photo, size = torch.from_numpy(PHOTO), (70, 90)
    boxes = torch.tensor(
        [[5, 5, 60, 50], [-9, 0, 140, 130], [0, 0, 300, 280], [-9, -9, 600, 500.0]]
    )
    x = (photo - torch.tensor(demo.MEAN)) / torch.tensor(demo.STD)
    x = F.pad(F.interpolate(x.permute(2, 0, 1)[None], size, mode="bilinear"), (0, 6, 0, 26))
    expected = [
        torchvision.ops.roi_align(
            F.avg_pool2d(x, 2**n), [box[None]], demo.CROP, 2**-n, aligned=True
        )
        for n, box in enumerate(boxes)
    ]
    assert_matches(demo.crops(*put(device, (photo, boxes, size))), torch.cat(expected), 1e-4)


def test_without_a_gpu_it_shows_the_plan_the_timings_and_the_cuda_kernels(
    monkeypatch, tmp_path, capsys
):
    run_demo(monkeypatch, "--out", tmp_path)
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("roi_align", "Later calls", "NVRTC", "__global__"))
    assert list(tmp_path.glob("kernels/*.cu"))
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.width > picture.height > 500


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (3000, 2)], ids=str)
def test_a_photo_of_any_proportions_gives_finite_crops(shape):
    assert np.isfinite(demo.crops(*demo.arguments_for(np.zeros((*shape, 3), np.uint8)))).all()


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("16-bit.png", Image.fromarray(GREY * np.uint16(257)), GREY[..., None]),
        ("opaque.png", Image.fromarray(PHOTO).convert("RGBA"), PHOTO),
        ("clear.png", Image.new("RGBA", (40, 30)), 255),
        ("palette.gif", Image.fromarray(GREY).convert("P"), GREY[..., None]),
        ("print.tiff", Image.fromarray(PHOTO).convert("CMYK"), PHOTO),
        ("a png named é $x.jpg", Image.fromarray(PHOTO), PHOTO),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_photos_in_other_modes_load_as_a_viewer_shows_them(tmp_path, name, image, expected):
    image.save(tmp_path / name, "PNG" if name.endswith("jpg") else None)
    np.testing.assert_array_equal(
        load_photo(tmp_path / name), np.broadcast_to(expected, PHOTO.shape)
    )


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(load_photo(tmp_path / "turned.png"), PHOTO)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("x,y\n1,2\n"), "not an image"),
        (lambda path: path.write_bytes(b""), "not an image"),
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "truncated"),
        (lambda path: path.unlink(), "No such file"),
    ],
    ids=["text", "empty", "truncated", "missing"],
)
def test_a_file_that_is_no_photo_is_refused_with_the_reason(monkeypatch, tmp_path, spoil, message):
    path = tmp_path / "photo.png"
    Image.fromarray(PHOTO).save(path)
    spoil(path)
    with pytest.raises(SystemExit, match=rf"photo\.png.*{message}"):
        run_demo(monkeypatch, path, "--out", tmp_path)
