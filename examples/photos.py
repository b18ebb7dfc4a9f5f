"""Reading the photo that an example is given."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

SAMPLE = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def add_photo_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photo", nargs="?", type=Path, default=SAMPLE, help="default: matplotlib's")


def load_photo(path: Path) -> NDArray[np.uint8]:
    """The photo as a viewer shows it: upright, in 8-bit RGB, with transparent parts white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these at 255.
        grey = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        white = 65535 if image.mode.startswith("I;16") else grey.max() or 1
        image = Image.fromarray(np.rint(grey * (255 / white)).astype(np.uint8))
    backdrop = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB"))


def photo_or_exit(path: Path) -> NDArray[np.uint8]:
    try:
        photo = load_photo(path)
    except UnidentifiedImageError:
        sys.exit(f"{path} is not an image that Pillow reads, such as a JPEG or PNG")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"cannot read {path}: {error}")
    print(f"{path.name}: {photo.shape[1]} x {photo.shape[0]} pixels")
    return photo
