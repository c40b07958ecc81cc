from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.data.confounds import find_confounds
from pdlightning.tracking.store import open_store
from tests import tiny


def save(root, people, files=1, size=(24, 24), background=0, gain=1.0, suffix="png", peak=1.0):
    """Writes images without any signal. The arguments after `files` hold for PD only."""
    generator = np.random.default_rng(0)
    for person, file in np.ndindex(people, files):
        is_pd = person % 2
        pixels = np.full(size if is_pd else (24, 24), background * is_pd, float)
        pixels[4:20, 4:20] = generator.uniform(90, 110, (16, 16))
        pixels[10:12, 10:12] = 250 * peak**is_pd
        name = f"{'PD' if is_pd else 'Control'}/sub-{person}_{file}.{suffix if is_pd else 'png'}"
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * gain**is_pd).astype(np.uint8)).save(Path(root, name))
    return load_cohort(DataConfig(root=root))


def found(cohort):
    return [confound.tag.removeprefix("confound.") for confound in find_confounds(cohort)]


@pytest.mark.parametrize(
    ("of_pd", "expected"),
    [
        ({}, []),
        ({"peak": 0.6}, []),  # what the disease does
        ({"size": (26, 24)}, ["size"]),
        ({"background": 5}, ["background"]),
        ({"gain": 0.7}, ["scale"]),
        ({"suffix": "bmp"}, ["format"]),
    ],
)
def test_the_property_that_gives_the_class_is_named(of_pd, expected):
    assert found(save("data", 16, **of_pd)) == expected


def test_many_files_of_few_people_are_no_evidence():
    assert found(save("data", 6, files=10, size=(26, 24))) == []


def test_sites_count_only_where_they_follow_the_class():
    cohort = save("data", 60)
    table, generator = cohort.table, np.random.default_rng(0)
    mostly = (table["label"] == "PD") ^ (np.arange(60) % 6 == 0)
    assert found(cohort.with_rows(table.assign(site=mostly.map(str), scanner=table["sample"]))) == ["site"]
    draws = [generator.integers(0, sites, 60).astype(str) for sites in (2, 5, 20) * 10]
    assert sum(bool(found(cohort.with_rows(table.assign(site=site)))) for site in draws) <= 1


def test_the_signal_in_phantoms_is_no_confound(scans, volumes):
    assert [found(load_cohort(DataConfig(root=root))) for root in (scans, volumes)] == [[], []]


@pytest.mark.slow
def test_the_audit_the_run_its_card_and_its_report_say_so(cli):
    save("data", 16, size=(26, 24))
    assert cli("inspect", "data", "--json").json["confounds"] == {"image size": 1}
    trained = cli("train", tiny.QUICKSTART, *tiny.settings("data", "protocol.epochs=1"))
    (run,) = open_store().search()
    cli("report", run.id, "-o", "report.html")
    texts = [
        cli("inspect", "data").out,
        trained.out,
        cli("models", run.id).out,
        Path("report.html").read_text(),
    ]
    assert all("image size alone predicts the class" in text for text in texts)
    assert "confounded by image size" in cli("runs", "--json").json[0]["marks"]
