import io
import os
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from pdlightning.inference.errors import InputError
from pdlightning.inference.io import find_inputs, read, read_scan
from tests.scans import picture, save_pictures

GREY = picture()


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def with_alpha(grey, alpha):
    return encoded(np.dstack([grey, grey, grey, alpha]).astype(np.uint8))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P"])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_mode_gives_the_same_grey(mode, kind):
    np.testing.assert_array_equal(read(encoded(Image.fromarray(GREY).convert(mode), kind)), GREY, strict=True)


@pytest.mark.parametrize("factor", [1, 256, 257])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_widened_picture_comes_back_exactly(factor, kind):
    np.testing.assert_array_equal(read(encoded((GREY // 2).astype(np.uint16) * factor, kind)), GREY // 2)


def test_true_deep_pictures_are_scaled_to_their_maximum():
    full = GREY.copy()
    full[0, 0] = 255
    np.testing.assert_array_equal(read(encoded(np.rint(full * (4095 / 255)).astype(np.uint16))), full)
    np.testing.assert_array_equal(read(encoded((full / 255).astype(np.float32), "TIFF")), full)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_a_phone_photo_is_turned_upright(kind):
    upright = np.kron([[0, 80, 160], [240, 40, 120]], np.ones((8, 8))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_allclose(
        read(
            encoded(np.rot90(upright), kind, exif=exif, quality=100)
            if kind == "JPEG"
            else encoded(np.rot90(upright), kind, exif=exif)
        ),
        upright,
        atol=1,
    )


def test_ink_lies_on_white_and_a_scan_on_black():
    ink = np.full((20, 20), 255)
    ink[5], ink[6] = 30, 220
    np.testing.assert_array_equal(read(with_alpha(np.zeros_like(ink), 255 - ink)), ink)
    np.testing.assert_array_equal(read(with_alpha(ink * (ink < 255), 255 * (ink < 255))), ink)
    scan = np.pad(np.full((14, 14), 70), 3)
    scan[9, 9] = 255
    np.testing.assert_array_equal(read(with_alpha(scan, 255 * (scan > 0))), scan)


def _png_claiming(side):
    png = encoded(GREY)
    header = b"IHDR" + side.to_bytes(4) * 2 + png[24:29]
    return png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"just words", "not an image"),
        (encoded(GREY)[:-60], "cut short"),
        (encoded(GREY, "JPEG")[:-40], "cut short"),
        (encoded(np.full((9, 9), 255, np.uint8)), "blank"),
        (with_alpha(GREY, GREY * 0), "blank"),
        (encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "several pictures"),
        (_png_claiming(9000), "the limit is 80,000,000"),
        (_png_claiming(100_000), "the limit is 80,000,000"),
    ],
    ids=range(11),
)
def test_unusable_content_gets_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_unusable_paths_get_their_cause(tmp_path):
    os.mkfifo("pipe.png")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(3 * 2**30)
    for name, cause in (
        ("gone", "no such file"),
        ("pipe.png", "regular"),
        ("huge.png", "too large"),
        (".", "no DICOM"),
    ):
        with pytest.raises(InputError, match=cause):
            read(name)
    with pytest.raises(InputError, match="flat image"):
        read_scan(encoded(GREY))


def test_finding_passes_over_clutter_and_survives_a_loop_of_links(tmp_path):
    save_pictures(tmp_path, ["a/B.PNG", "a/._B.png", "__MACOSX/a/B.png", "a/.ipynb_checkpoints/B.png"])
    for name in (".DS_Store", "a/Thumbs.db", "labels.csv", "~$labels.xlsx", "README"):
        (tmp_path / name).write_text("clutter")
    with zipfile.ZipFile("a/pictures.zip", "w") as archive:
        archive.write("a/B.PNG")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_inputs(tmp_path) == [tmp_path / "a" / "B.PNG"]
