"""MLflow's UI on the embedded store, in Chromium. tests/docker has the same on the team server."""

import re
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect

import pdlightning
from pdlightning.tracking.links import link_line
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.browser import open_page
from tests.conftest import REAL_DATA
from tests.servers import answers, wait_for
from tests.studies.helpers import CLASSICAL
from tests.ui import team

pytestmark = pytest.mark.slow


def test_a_new_user_sees_what_is_best_how_sure_that_is_and_what_is_broken(cli, scans):
    assert "No store" in cli("ui", code=2).err
    ids = team.fill_store(cli, scans)
    space = "space: {compression.latent: [2, 3]}, trials: 1, objective: val/accuracy"
    Path("tune.yaml").write_text(f"{{{CLASSICAL}, outputs.figures: false, {space}}}")
    sweep = cli("sweep", "tune.yaml", f"data.root={scans}", team.EXPERIMENT, "workers=1", "--json").json
    if REAL_DATA:
        settings = ["data.kind=spiral", "protocol.epochs=1", team.EXPERIMENT, "tracking.name=spirals"]
        pdlightning.train(tiny.experiment(REAL_DATA / "drawings", *settings))

    with tiny.Command(".", "ui", "--port", 0) as ui:
        link = ui.until(lambda: re.search(r"Open (\S+)\n", ui.out))[1]
        address, _, route = link.partition("#")
        assert route == ids["link"].partition("#")[2]
        assert address in link_line(open_store(), "A later run", "")
        assert "is taken" in cli("ui", "--port", address.split(":")[-1].strip("/"), code=2).err
        assert requests.get(address, headers={"Host": "other.example.org"}).status_code == 403
        with open_page(link) as page:
            rows = team.check_all(page, ids)
            assert rows["tune, trial 0"]["test/auroc"] == rows["tune"]["test/auroc"]
            if REAL_DATA:
                assert "phantom" not in rows["spirals"]["pdlightning.caveats"] + rows["spirals"]["Dataset"]

            team.go(page, f"#/experiments/1/runs/{sweep['run_id']}")
            expect(team.description(page)).to_contain_text("The winner's run: tune, trial 0")
            team.go(page, "#/experiments")
            team.check_way_from_list(page)
    wait_for(lambda: not answers(f"{address}health"), seconds=30)  # although `ui` was killed
