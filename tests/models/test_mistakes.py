import shutil
from pathlib import Path

import pandas as pd
import pytest

import pdlightning
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.models.mistakes.pictures import Illustrator
from pdlightning.models.mistakes.table import choose_rows
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun
from tests import tiny
from tests.browser import PHONE, open_page
from tests.predictions import table_of

MARKUP = "=1+1 <img src=x onerror=alert(1)>"


def test_the_surest_wrong_answers_come_first_and_then_the_nearest_misses():
    first = table_of([0, 0, 1, 1, 1, 0], [0.6, 0.9, 0.55, 0.99, 0.7, 0.2])
    second = table_of([0, 0, 1, 1, 1, 0], [0.1, 0.8, 0.60, 0.99, 0.7, 0.2]).assign(repeat=1)
    rows = choose_rows(pd.concat([first, second], ignore_index=True), ["Control", "PD"], uncertain=2)
    assert list(rows["sample"]) == list(first["sample"][[1, 0, 2, 4]])
    assert list(rows["answer"]) == ["wrong", "wrong", "uncertain", "uncertain"]
    assert list(rows["probability"]) == [0.9, 0.6, 0.55, 0.7] and list(rows["times_wrong"]) == [2, 1, 0, 0]

    nearest = choose_rows(first[2:].assign(threshold=0.25), ["Control", "PD"], uncertain=1)
    assert list(nearest["sample"]) == [first["sample"][5]]
    classes_only = choose_rows(first.drop(columns=["p_Control", "p_PD"]), ["Control", "PD"], uncertain=2)
    assert list(classes_only["answer"]) == ["wrong", "wrong"]


@pytest.mark.slow
def test_the_page_shows_ids_files_pictures_and_each_folds_own_grad_cam(cli, scans):
    Path("data").mkdir()
    sheet = []
    for number, file in enumerate(sorted(scans.rglob("*.png"))[::2]):
        shutil.copy(file, f"data/{MARKUP}{number}.png")
        sheet.append((f"{MARKUP}{number}.png", f"{MARKUP} id{number}", file.parent.name))
    pd.DataFrame(sheet, columns=["file", "subject", "label"]).to_csv("data/labels.csv", index=False)
    run_id = pdlightning.train(tiny.experiment("data", "protocol.epochs=1", "split.folds=2")).run_id
    store = open_store()
    scored = store.table(run_id, "predictions/test.csv").set_index("sample")

    shutil.move("data", "moved")
    assert "add data.root=" in cli("mistakes", run_id, code=2).err
    assert "not recognised" in cli("mistakes", run_id, "-o", "moved/labels.html", code=2).err
    for _ in range(2):  # it replaces its own files, and its table doesn't pass for the data's label sheet
        cli("mistakes", run_id, "data.root=moved", "-o", "moved/look.html", "--uncertain", 2)
    table = from_csv("moved/look.csv")
    wrong = scored.index[scored["label"] != scored["prediction"]]
    assert set(table["sample"][table["answer"] == "wrong"]) == set(wrong) and len(table) == len(wrong) + 2
    assert list(table["p_PD"]) == list(scored["p_PD"][table["sample"]])
    ids = {name: subject for name, subject, _ in sheet}
    assert list(table["subject"]) == [ids[Path(path).name] for path in table["path"]]
    assert f"'{MARKUP}" in Path("moved/look.csv").read_text()
    assert not [
        file for file in Path("mlruns").rglob("*") if file.is_file() and b"onerror" in file.read_bytes()
    ]

    illustrator = Illustrator(StoredRun(store, store.run(run_id)))
    for row in table.groupby("fold").head(1).to_dict("records"):
        ((model, _),) = illustrator.models_of(row["sample"], row["repeat"], row["fold"])
        assert pdlightning.load_model(model).predict(row["path"])["p_PD"][0] == pytest.approx(
            row["p_PD"], abs=1e-5
        )

    with open_page(Path("moved/look.html"), PHONE) as page:
        assert page.locator("article h3").all_inner_texts() == list(table["subject"])
        assert table["path"][0] in page.locator("article").first.inner_text()
        assert f"{table['probability'][0]:.3f}" in page.locator("article").first.inner_text()
        assert page.locator("figcaption").all_inner_texts() == ["The picture", "Grad-CAM"] * len(table)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
