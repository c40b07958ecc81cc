import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pdlightning.data.index import Facts
from pdlightning.data.near_copies import near_copies
from pdlightning.data.pixels import fingerprint
from pdlightning.inference.io import Scan, read


def saved(image, **options):
    file = io.BytesIO()
    image.save(file, **options)
    return Image.open(file)


def scaled(image, factor, resample=Image.Resampling.BICUBIC):
    return image.resize((round(image.width * factor), round(image.height * factor)), resample)


CHANGES = [
    lambda image: saved(image, format="JPEG", quality=90),
    lambda image: saved(image, format="JPEG", quality=60),
    lambda image: saved(image, format="WEBP"),
    lambda image: scaled(image, 1.5, Image.Resampling.NEAREST),
    lambda image: scaled(image, 0.5, Image.Resampling.BILINEAR),
    lambda image: saved(image.resize((224, 224)), format="JPEG"),
]


def facts(name, content):
    shape = content.voxels.shape if isinstance(content, Scan) else content.shape
    return Facts(name, shape, fingerprint=fingerprint(content))


def families(contents):
    """The sets of names that the pairs join."""
    found = {name: frozenset([name]) for name in contents}
    for first, second in near_copies(facts(name, content) for name, content in contents.items()):
        found |= dict.fromkeys(found[first] | found[second], found[first] | found[second])
    return {family for family in found.values() if len(family) > 1}


def images_in(root):
    return {f"{number}": read(path) for number, path in enumerate(sorted(root.rglob("*.png")))}


def check_copies_are_found(images):
    assert not families(images)
    copies = {
        f"{name} {number}": np.asarray(change(Image.fromarray(images[name])).convert("L"))
        for name in list(images)[:25]
        for number, change in enumerate(CHANGES)
    }
    expected = {
        frozenset([name, *(f"{name} {n}" for n in range(len(CHANGES)))]) for name in list(images)[:25]
    }
    assert families(images | copies) == expected


def test_copies_of_scans_are_found_and_different_people_are_not(scans):
    check_copies_are_found(images_in(scans))


@pytest.mark.slow
def test_copies_of_real_drawings_are_found_and_different_drawings_are_not(real_data):
    distinct = {image.tobytes(): image for image in images_in(real_data / "drawings" / "spiral").values()}
    check_copies_are_found({str(number): image for number, image in enumerate(distinct.values())})


@pytest.mark.parametrize("count", [1, 4, 6, 40])
def test_a_class_whose_images_differ_only_by_faint_noise_is_no_family(count):
    generator = np.random.default_rng(0)
    looks = [scaled(Image.fromarray(generator.integers(40, 200, (6, 6), np.uint8)), 10) for _ in range(2)]
    images = {
        f"{label} {number}": np.asarray(look) + generator.integers(0, 9, (60, 60), np.uint8)
        for label, look in enumerate(looks)
        for number in range(count)
    }
    assert not families(images)


def test_a_volume_in_another_number_type_or_scale_is_found(volumes):
    scans = {str(n): read(path) for n, path in enumerate(sorted(volumes.rglob("*_Br_*.dcm"))[:6])}
    # Two faint scans may differ by as little as these do.
    voxels = scans["1"].voxels
    scans["twin"] = replace(scans["1"], voxels=voxels + np.random.default_rng(0).integers(0, 4, voxels.shape))
    voxels = scans["0"].voxels.astype(np.float32)
    copies = {"float": voxels / 19, "bytes": (voxels * (255 / voxels.max())).astype(np.uint8)}
    scans |= {name: replace(scans["0"], voxels=copy) for name, copy in copies.items()}
    assert families(scans) == {frozenset(["0", "float", "bytes"])}
