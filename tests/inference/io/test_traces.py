import numpy as np
import pytest

from pdlightning.inference.errors import InputError
from pdlightning.inference.ink.measures import measure
from pdlightning.inference.ink.sheet import find_drawings, read_picture
from pdlightning.inference.io import find_inputs, read, traces
from tests.drawings import path_of, trace_of

PATH = 0.7 * path_of("spiral", tremor=3, period=90)
TRACE = trace_of(PATH)
PICTURE = read(TRACE.encode())


def measures(text):
    return measure(find_drawings(read_picture(text.encode()))[0])


def test_neither_the_time_step_nor_the_aspect_ratio_changes_a_pixel():
    assert np.array_equal(read(trace_of(PATH, step=9).encode()), PICTURE)
    assert np.array_equal(read(trace_of(PATH.round() * (2, 1) + 30).encode()), PICTURE)
    assert np.array_equal(read(TRACE.replace(";0;700;900;", ";24;31;650;").encode()), PICTURE)


def test_a_slower_or_wider_tablet_gives_the_same_measures():
    """These sample the same hand at other moments, or round it to another grid."""
    moments = np.arange(0, len(PATH) - 1, 9 / 7)
    slower = np.column_stack([np.interp(moments, range(len(PATH)), axis) for axis in PATH.T])
    for other in (trace_of(slower, step=9), trace_of(PATH * (1.9, 1))):
        assert measures(other) == pytest.approx(measures(TRACE), abs=0.04)


SAVED_AS = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": lambda text: text.replace(";", "\t").encode("utf-16"),
    "CSV with a heading": lambda text: f"Spiral test\n{traces.COLUMNS}\n{text}\n\n".replace(
        ";", ","
    ).encode(),
    "decimal commas": lambda text: text.replace(";", ",0;").encode(),
    "spaces, no last line end": lambda text: text.replace(";", "  ").strip().encode(),
    "the other tests too": lambda text: (trace_of(PATH[:99], 2) + text + trace_of(PATH[::2] + 9, 1)).encode(),
    "only the blinking spiral": lambda text: trace_of(PATH, test=1).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_trace_is_found_and_read_however_it_was_saved(tmp_path, form):
    (tmp_path / "a.TXT").write_bytes(SAVED_AS[form](TRACE))
    (tmp_path / "notes.txt").write_text("1;2;3\n" * 99)
    (tmp_path / "labels.csv").write_text("id;age;sex;a;b;c;label\n" + "1;70;0;1;1;1;1\n" * 99)
    assert find_inputs(tmp_path) == [tmp_path / "a.TXT"]
    assert np.array_equal(read(tmp_path / "a.TXT"), PICTURE)


def test_nothing_is_drawn_where_the_pen_was_lifted():
    lines = TRACE.splitlines(keepends=True)
    hovering = [line.replace(";700;", ";0;") for line in lines[2000:2100]]
    lifted = read("".join(lines[:2000] + lines[2100:]).encode())
    assert np.array_equal(read("".join(lines[:2000] + hovering + lines[2100:]).encode()), lifted)
    assert (lifted < 128).sum() < 0.98 * (PICTURE < 128).sum()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace_of(PATH, test=2), "without a spiral"),
        (trace_of(PATH * (1, 0)), "without a spiral"),
        (TRACE + "12;13;0", "line 3001 is not"),
        (TRACE.replace(";700;", ";NA;", 1), "line 1 is not"),
        (TRACE.replace(";700;", ";"), "seven numbers a line"),
        (TRACE + "1e999;13;0;1;1;1;0", "infinite"),
        (trace_of(np.random.default_rng(0).uniform(0, 400, (3000, 2))), "scattered"),
        (TRACE + " " * traces.MAX_TRACE_BYTES, "too large"),
    ],
    ids=["circles", "flat", "cut short", "bad cell", "six columns", "infinite", "scattered", "large"],
)
def test_a_bad_trace_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text.encode())
