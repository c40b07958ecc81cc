import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

from pdlightning.inference.errors import InputError
from pdlightning.inference.ink.measures import MEASURES
from pdlightning.inference.ink.people import MAX_DRAWINGS
from pdlightning.inference.ink.person import PersonPredictor
from pdlightning.inference.ink.predictor import InkPredictor
from pdlightning.inference.model import Calibration, Model
from pdlightning.inference.predictor import load_predictor, save_predictor
from tests.drawings import drawn, path_of, png, sheet_of, trace_of, zipped

SPIRAL, WAVE = png(drawn("spiral")), png(drawn("wave"))
# The names mislead on purpose.
FILES = {
    "wave1.png": SPIRAL,
    "waves/2.png": SPIRAL,
    "spiral.png": WAVE,
    ".DS_Store": b"x",
    "notes.txt": b"x",
}


def always(probability, kind):
    line = np.zeros((2, len(MEASURES) + 1))
    line[:, -1] = logit(probability)
    return InkPredictor(["healthy", "parkinson"], [kind], line)


def person_model(rule="soft"):
    return PersonPredictor({"spiral": always(0.6, "spiral"), "wave": always(0.1, "wave")}, rule)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_a_folder_a_zip_and_a_single_drawing_each_get_one_answer(tmp_path):
    save_predictor(person_model("pool"), tmp_path / "model")
    model = load_predictor(tmp_path / "model")
    write(tmp_path, {"person.zip": zipped(FILES)})
    sources = [write(tmp_path / "person", FILES), zipped(FILES), tmp_path / "person.zip", SPIRAL, WAVE]
    answers = model.predict([model.preprocess(source) for source in sources])
    assert answers.probabilities[:, 1] == pytest.approx([1.3 / 3] * 3 + [0.6, 0.1])


def test_a_hard_vote_counts_drawings_and_a_tie_goes_to_the_mean_probability():
    model = person_model("hard")
    drawings = model.preprocess(zipped(FILES))
    assert sorted(kind for kind, _ in drawings) == ["spiral", "spiral", "wave"]
    answers = model.predict([drawings, drawings[:2]])
    assert (answers.predicted.tolist(), answers.probabilities) == ([1, 0], None)


def test_a_folder_is_one_person_unless_it_holds_only_people(tmp_path):
    files = {"a/1.png": SPIRAL, "b/Spirals/1.png": SPIRAL, "b/waves/1.png": WAVE, "c.zip": zipped(FILES)}
    people, model = write(tmp_path / "people", files), person_model()
    assert model.inputs_in(people) == [people / "a", people / "b", people / "c.zip"]
    assert model.inputs_in(people / "b") == [people / "b"]


TRACE = trace_of(path_of("spiral")).encode()
PEOPLE = {
    "folders": ({"ann/1.png": SPIRAL, "ann/2.png": WAVE, "bob/1.png": WAVE}, {"ann": 0.35, "bob": 0.1}),
    "and a loose picture": (
        {"all/ann/1.png": SPIRAL, "all/bob/wave/1.png": WAVE, "all/x.png": SPIRAL},
        {"all/ann": 0.6, "all/bob": 0.1, "all/x.png": 0.6},
    ),
    "codes": ({"V01HE01.png": SPIRAL, "V02HO01.png": WAVE}, {"V01HE01.png": 0.6, "V02HO01.png": 0.1}),
    "traces": ({"a.txt": TRACE, "b.txt": TRACE, "notes.txt": b"1;2"}, {"a.txt": 0.6, "b.txt": 0.6}),
}


@pytest.mark.parametrize("case", PEOPLE)
def test_several_people_get_a_row_each(tmp_path, case):
    files, expected = PEOPLE[case]
    folder = write(tmp_path / "people", files)
    archive = write(tmp_path, {"people.zip": zipped(files)}) / "people.zip"
    table = Model(person_model(), Calibration(), "m", True).predict([folder, archive])
    assert list(table["path"]) == [f"{top}/{name}" for top in (folder, archive) for name in expected]
    assert list(table["p_parkinson"]) == pytest.approx(2 * list(expected.values()))
    assert list(always(0.6, "spiral").people_in(zipped(files))) == list(expected)


def test_each_drawing_of_a_sheet_goes_to_the_model_of_its_kind():
    sheet, spirals = png(sheet_of([drawn("wave"), drawn("spiral")], 2)), always(0.6, "spiral")
    for model, expected in ((person_model(), 0.35), (spirals, 0.6)):
        assert model.predict([model.preprocess(sheet)]).probabilities[0, 1] == pytest.approx(expected)
    assert spirals.explain(spirals.preprocess(sheet)).ndim == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (zipped({"a.png": SPIRAL, "b.png": png(Image.linear_gradient("L"))}), "b.png: no drawing was found"),
        (zipped({"notes.txt": b"x"}), "holds no drawings"),
        (zipped({f"{n}.png": b"x" for n in range(MAX_DRAWINGS + 1)}), "limit for one person"),
        (zipped(FILES)[:200], "can't be opened"),
    ],
    ids=["no drawing", "empty", "a cohort", "cut short"],
)
def test_a_person_with_a_bad_file_gets_no_answer(source, cause):
    with pytest.raises(InputError, match=cause):
        person_model().preprocess(source)


def test_a_kind_that_the_model_never_saw_is_refused():
    spirals = always(0.6, "spiral")
    for model in (spirals, PersonPredictor({"spiral": spirals}, "soft")):
        with pytest.raises(InputError, match="looks like a wave"):
            model.preprocess(WAVE)
