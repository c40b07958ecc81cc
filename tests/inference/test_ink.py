import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage, spatial
from sklearn.datasets import load_sample_image

from pdlightning.inference.errors import InputError
from pdlightning.inference.ink import filters
from pdlightning.inference.ink.drawing import KINDS
from pdlightning.inference.ink.measures import MEASURES, measure
from pdlightning.inference.ink.sheet import find_drawings, read_picture
from pdlightning.inference.ink.strokes import thin, trace
from pdlightning.phantoms import drawings as phantoms
from pdlightning.phantoms.forms import Form
from pdlightning.phantoms.photo import phone_photo
from tests.drawings import drawn, path_of, png, sheet_of


def found(image):
    (drawing,) = find_drawings(read_picture(png(image) if isinstance(image, Image.Image) else image))
    return drawing


def measures(image):
    return dict(zip(MEASURES, np.exp(measure(found(image))), strict=True))


@pytest.mark.parametrize("size", [1, 3, 6, 25, 51])
def test_the_filters_equal_scipys(size):
    image = np.random.default_rng(size).random((30, 47), np.float32)
    for name in ("maximum_filter", "minimum_filter"):
        assert np.array_equal(getattr(filters, name)(image, size), getattr(ndimage, name)(image, size))


def on_a_page_with_a_name(scan):
    page = Image.new("L", (1500, 2100), 240)
    page.paste(scan, (500, 900))
    ImageDraw.Draw(page).text((100, 100), "No. 17", fill=0, font_size=50)
    return page


def grainy_and_padded(scan):
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 12, scan.size), 1)
    grainy = Image.fromarray((np.asarray(scan) + grain).clip(0, 255).astype(np.uint8))
    return ImageOps.expand(grainy.point(lambda level: 120 + level // 2), 200, 240)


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
    "tilted": lambda scan: scan.rotate(30, Image.Resampling.BICUBIC, expand=True, fillcolor=240),
    "grainy, and padded with a flat colour": grainy_and_padded,
    "in a printed box": lambda scan: ImageOps.expand(ImageOps.expand(scan, 3, 0), 40, 240),
    "on a page": on_a_page_with_a_name,
    "scanner's edge": with_scanner_edge,
    "photo": lambda scan: phone_photo(scan, 0, 1200),
    "photo on a table": lambda scan: phone_photo(scan, 1, 1400, staged=True),
}


@pytest.fixture(scope="module", params=KINDS)
def scan(request):
    image = drawn(request.param, tremor=2, period=60, taper=0.3)
    return request.param, image, measures(image)


@pytest.mark.parametrize("change", SAME_DRAWING)
def test_only_the_ink_counts(scan, change):
    kind, image, expected = scan
    drawing = found(SAME_DRAWING[change](image))
    assert drawing.kind == kind
    assert np.exp(measure(drawing)) == pytest.approx(list(expected.values()), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_tremor_measures_rise_with_tremor_and_not_with_the_pen(kind):
    steady, mild, severe = (measures(drawn(kind, tremor=tremor, period=90)) for tremor in (0, 3, 8))
    for name in ("tremor_fine", "reversals_fine", "reversals_coarse"):
        assert 1.2 * steady[name] < mild[name] < severe[name] / 1.2
    for pen in (2, 11):
        assert measures(drawn(kind, tremor=3, period=90, pen=pen)) == pytest.approx(mild, rel=0.1)


def test_a_spiral_with_strong_tremor_is_no_wave():
    for seed, tremor in enumerate((5, 7, 9)):
        hand = phantoms.Handwriting(tremor, 14 + 4 * seed, 0.8, 3, 0, 2, 4, 150)
        for kind in KINDS:
            assert (
                found(Image.fromarray(phantoms._drawing(kind, hand, np.random.default_rng(seed)))).kind
                == kind
            )


def test_gaps_in_the_line_neither_part_a_drawing_nor_count_as_jerks(scan):
    kind, image, expected = scan
    broken = image.copy()
    for x, y in path_of(kind, tremor=2, period=60, taper=0.3)[500::500]:
        ImageDraw.Draw(broken).circle((x, y), 7, 240)
    assert measures(broken) == pytest.approx(expected, rel=0.2)
    assert [drawing.kind for drawing in find_drawings(sheet_of([broken, broken], 1))] == [kind, kind]


@pytest.mark.parametrize(("across", "angle"), [(1, 0), (3, 30)])
def test_each_drawing_of_a_sheet_is_measured_by_itself(across, angle):
    alone = [drawn("wave", tremor=3, period=90), drawn("wave"), drawn("spiral", tremor=1, period=90)]
    alone = [alone[0], *alone[:0:-1]] if across > 1 else alone  # two waves end to end are one
    sheet = sheet_of(alone, across).rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=240)

    def described(drawings):
        return sorted((drawing.kind, measure(drawing)[0]) for drawing in drawings)

    expected = [(kind, pytest.approx(value, abs=0.1)) for kind, value in described(map(found, alone))]
    assert described(find_drawings(sheet)) == expected


FORMS = {
    "blue ballpoint": Form(side=600),
    "red gel pen on yellow paper": Form(side=600, pen=(200, 30, 40), opaque=True, paper=(250, 240, 190)),
    "broad green pen, grey guide": Form(side=600, pen=(20, 120, 60), pen_width=8, guide=(140, 140, 140)),
    "black pen, pink guide": Form(side=600, pen=(30, 30, 30), guide=(240, 110, 130)),
    "faint pen": Form(side=600, pen=(190, 200, 250)),
    "dull pen, poor scanner": Form(side=600, pen=(70, 70, 150), pen_width=3, fringe=0.3, quality=75),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_printed_guide_is_not_taken_for_the_pens_line(form):
    line = [path_of("spiral", tremor=8, period=130)]
    traced, alone = found(FORMS[form].scan(line)), found(Form(side=600, guide_width=0).scan(line))
    assert len(traced.points) == pytest.approx(len(alone.points), rel=0.05)
    assert measure(traced) == pytest.approx(measure(alone), abs=0.2)


@pytest.mark.parametrize("pen", [(20, 20, 20), (20, 20, 70)])
def test_one_ink_on_tinted_paper_is_not_taken_for_two(pen):
    form = Form(side=600, pen=pen, guide_width=0, paper=(250, 230, 160), fringe=0.3, quality=75)
    assert not found(form.scan([path_of("spiral", tremor=3, period=130)])).is_over_print


def test_a_guide_that_was_left_unused_gets_no_vote():
    traced = Image.open(io.BytesIO(Form(side=600).scan([path_of("spiral", tremor=8, period=130)])))
    sheet = sheet_of([traced, drawn("spiral").point(lambda level: level + 5).convert("RGB")], 2, 245)
    assert measure(found(sheet)) == pytest.approx(measure(found(traced)), abs=0.1)


@pytest.mark.slow
def test_guides_under_real_spirals_leave_the_measures(real_data):
    changes = []
    for number, file in enumerate(sorted((real_data / "drawings/spiral/testing").rglob("V0[1-4]?E01.png"))):
        real = found(file)
        changes.append(
            measure(found(list(FORMS.values())[number % len(FORMS)].scan(real.strokes))) - measure(real)
        )
    assert len(changes) >= 6
    assert np.abs(changes).mean() < 0.12  # patients and controls differ by 0.5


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
    "too short": lambda: page_with(lambda page: page.arc((30, 30, 470, 470), 0, 330, fill=0, width=3)),
    "ruled": lambda: page_with(lambda page: [page.line((0, y, 500, y), 150, 2) for y in range(20, 500, 30)]),
    "too small": lambda: np.asarray(drawn("spiral").resize((40, 40))),
}


@pytest.mark.parametrize("cause", NO_DRAWING)
def test_a_picture_that_is_no_drawing_is_refused_with_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        find_drawings(Image.fromarray(NO_DRAWING[cause]()))


def scribble(seed):
    random = np.random.default_rng(seed)
    size = random.choice([48, 90, 300, 5000]), random.integers(48, 300)
    page = Image.new("L", size, int(random.integers(256)))
    for _ in range(random.integers(1, 4)):
        corners = random.uniform(-0.1, 1.1, (random.integers(2, 12), 2)) * size
        ImageDraw.Draw(page).line(corners.ravel().tolist(), *random.integers((0, 1), (256, 9)).tolist())
    return np.asarray(page)


@pytest.mark.slow
def test_any_scribble_gives_finite_measures_or_a_refusal():
    measured = []
    for seed in range(14):
        with contextlib.suppress(InputError):
            measured.append(measure(find_drawings(Image.fromarray(scribble(seed)))[0]))
    assert 2 < len(measured) < 14
    assert np.isfinite(measured).all()


@pytest.mark.slow
def test_real_drawings_are_found_and_their_kind_is_told_from_the_ink(real_data):
    for kind in KINDS:
        # Among them are the faintest and the most scribbled of the set.
        files = sorted((real_data / "drawings" / kind).rglob("V[01][2479]P?0[12].png"))
        assert len(files) >= 10
        each = [find_drawings(read_picture(file)) for file in files]
        assert {drawing.kind for drawings in each for drawing in drawings} == {kind}
        assert sum(map(len, each)) <= len(files) + 1  # one wave has so wide a break that it counts as two
