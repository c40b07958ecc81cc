import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage, spatial
from sklearn.datasets import load_sample_image

from pdlightning.inference.errors import InputError
from pdlightning.inference.ink.drawing import KINDS, find_drawing, read_picture
from pdlightning.inference.ink.measures import MEASURES, measure
from pdlightning.inference.ink.strokes import thin, trace
from pdlightning.phantoms.photo import phone_photo
from tests.drawings import drawn, path_of, png


def found(image):
    return find_drawing(read_picture(image if isinstance(image, bytes) else png(image)))


def measures(image):
    return dict(zip(MEASURES, np.exp(measure(found(image))), strict=True))


def on_a_page_with_a_name(scan):
    page = Image.new("L", (1500, 2100), 240)
    page.paste(scan, (500, 900))
    ImageDraw.Draw(page).text((100, 100), "No. 17", fill=0, font_size=50)
    return page


def ink_on_nothing(scan):
    image = Image.new("RGBA", scan.size, "navy")
    image.putalpha(ImageOps.invert(ImageOps.autocontrast(scan)))
    return image


def with_scanner_edge(scan):
    edged = ImageOps.expand(scan, 20, 240)
    ImageDraw.Draw(edged).line((0, 1, 640, 1), fill=20, width=4)
    return edged


SAME_DRAWING = {
    "tinted paper, blue pen": lambda scan: ImageOps.colorize(scan, "blue", "khaki"),
    "faint pencil": lambda scan: scan.point(lambda level: 200 + level // 6),
    "transparent": ink_on_nothing,
    "light on dark": ImageOps.invert,
    "smaller": lambda scan: scan.resize((400, 400), Image.Resampling.LANCZOS),
    "on its side": lambda scan: scan.transpose(Image.Transpose.ROTATE_90),
    "on a page": on_a_page_with_a_name,
    "scanner's edge": with_scanner_edge,
    "photo": lambda scan: phone_photo(scan, 0, 1200),
    "photo on a table": lambda scan: phone_photo(scan, 1, 1400, staged=True),
}


@pytest.fixture(scope="module", params=KINDS)
def scan(request):
    image = drawn(request.param, tremor=2, taper=0.3)
    return request.param, image, measures(image)


@pytest.mark.parametrize("change", SAME_DRAWING)
def test_only_the_ink_counts(scan, change):
    kind, image, expected = scan
    drawing = found(SAME_DRAWING[change](image))
    assert drawing.kind == kind
    assert np.exp(measure(drawing)) == pytest.approx(list(expected.values()), rel=0.25)


@pytest.mark.parametrize("kind", KINDS)
def test_tremor_measures_rise_with_tremor_and_not_with_the_pen(kind):
    steady, mild, severe = (measures(drawn(kind, tremor=tremor)) for tremor in (0, 1.5, 4))
    broad = measures(drawn(kind, tremor=1.5, pen=9))
    for name in ("tremor_fine", "tremor_medium", "reversals_fine", "reversals_medium"):
        assert 1.3 * steady[name] < mild[name] < severe[name] / 1.3
        assert broad[name] == pytest.approx(mild[name], rel=0.25)
    assert broad["stroke_width"] > 1.3 * mild["stroke_width"]


def test_the_shape_measures_see_a_shrinking_wave_and_a_crowded_spiral():
    assert measures(drawn("wave", taper=0.6))["shape_error"] > 3 * measures(drawn("wave"))["shape_error"]
    assert measures(drawn("spiral", turns=7))["crowding"] > 3 * measures(drawn("spiral"))["crowding"]


def test_a_pen_line_that_strays_from_a_printed_guide_shows():
    def traced(tremor):
        pen = drawn("spiral", shade=130, tremor=tremor, period=90)
        return measures(Image.fromarray(np.minimum(pen, drawn("spiral", shade=20))))

    assert traced(14)["crowding"] > 2 * traced(1)["crowding"]


def test_the_centre_line_is_one_stroke_within_a_fraction_of_a_pixel():
    ink = (240 - np.asarray(drawn("spiral", tremor=2), dtype=float)) / 180
    (stroke,) = trace(ink > 0.5, ndimage.gaussian_filter(ink, 1))
    true = spatial.KDTree(path_of("spiral", tremor=2)[:, ::-1] - 0.5)
    assert np.median(true.query(stroke)[0]) < 0.5
    assert np.linalg.norm(np.diff(stroke, axis=0), axis=1) == pytest.approx(1, abs=0.1)


@given(st.integers(0, 1000))
def test_thinning_keeps_every_piece_and_every_loop(seed):
    marks = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 40)), 2) > 0, 1)
    line = thin(marks)
    assert not (line & ~marks).any()
    assert not ndimage.binary_erosion(line, np.ones((3, 3))).any()
    assert ndimage.label(line, np.ones((3, 3)))[1] == ndimage.label(marks, np.ones((3, 3)))[1]
    assert ndimage.label(~line)[1] == ndimage.label(~marks)[1]


def page_with(draw):
    page = Image.new("L", (500, 500), 240)
    draw(ImageDraw.Draw(page))
    return np.asarray(page)


NO_DRAWING = {
    "stands out": lambda: np.random.default_rng(0).normal(225, 4, (300, 300)).astype(np.uint8),
    "patches": lambda: np.asarray(Image.fromarray(load_sample_image("china.jpg")).convert("L")),
    "letters": lambda: page_with(lambda page: page.text((20, 200), "Hello there", font_size=80, fill=0)),
    "straight line": lambda: page_with(lambda page: page.line((30, 250, 470, 255), fill=0, width=3)),
    "too short": lambda: page_with(lambda page: page.line((30, 30, 470, 470), fill=0, width=3)),
    "ruled": lambda: page_with(lambda page: [page.line((0, y, 500, y), 150, 2) for y in range(20, 500, 30)]),
    "too small": lambda: np.asarray(drawn("spiral").resize((40, 40))),
}


@pytest.mark.parametrize("cause", NO_DRAWING)
def test_a_picture_that_is_no_drawing_is_refused_with_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        find_drawing(NO_DRAWING[cause]())


def scribble(seed):
    random = np.random.default_rng(seed)
    size = random.choice([48, 90, 300, 5000]), random.integers(48, 300)
    page = Image.new("L", size, int(random.integers(256)))
    for _ in range(random.integers(1, 4)):
        corners = random.uniform(-0.1, 1.1, (random.integers(2, 12), 2)) * size
        ImageDraw.Draw(page).line(corners.ravel().tolist(), *random.integers((0, 1), (256, 9)).tolist())
    return np.asarray(page)


def test_any_scribble_gives_finite_measures_or_a_refusal():
    measured = []
    for seed in range(25):
        with contextlib.suppress(InputError):
            measured.append(measure(find_drawing(scribble(seed))))
    assert 5 < len(measured) < 25
    assert np.isfinite(measured).all()


@pytest.mark.slow
def test_real_drawings_are_found_and_their_kind_is_told_from_the_ink(real_data):
    for kind in KINDS:
        # Among them are the faintest and the most scribbled of the set.
        files = sorted((real_data / "drawings" / kind).rglob("V[01][2479]P?0[12].png"))
        assert len(files) >= 10
        assert {find_drawing(read_picture(file)).kind for file in files} == {kind}
