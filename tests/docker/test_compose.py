import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY

DOCKER = REPOSITORY / "docker"
PASSWORDS = {"POSTGRES_PASSWORD": "for-the-database", "MLFLOW_AUTH_ADMIN_PASSWORD": "for-the-admin"}


def compose_config(**variables):
    program = shutil.which("docker-compose") or pytest.skip("docker-compose is not on PATH")
    files = ["--file", DOCKER / "compose.yaml", "--env-file", DOCKER / "env.example"]
    return subprocess.run(
        [program, *files, "--profile", "train", "config", "--format", "json"],
        env={"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), **variables},
        capture_output=True,
        text=True,
    )


def services(**variables):
    return json.loads(compose_config(**PASSWORDS, **variables).stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    done = compose_config(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_one_port_is_open_and_on_loopback_unless_the_user_says_otherwise():
    ports = [port for service in services().values() for port in service.get("ports", [])]
    assert [(port["host_ip"], port["published"]) for port in ports] == [("127.0.0.1", "5000")]
    assert services(SERVER_BIND="0.0.0.0")["mlflow"]["ports"][0]["host_ip"] == "0.0.0.0"


def test_the_servers_have_health_checks_and_lasting_volumes_and_training_gets_the_gpus():
    found = services()
    for name in ("postgres", "mlflow"):
        assert found[name]["healthcheck"]["test"]
        assert found[name]["volumes"][0]["type"] == "volume"
    assert found["train"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@pytest.mark.parametrize("service", ["mlflow", "train"])
def test_what_an_image_copies_exists_and_is_sent_to_the_builder(service):
    build = services()[service]["build"]
    dockerfile = Path(build["context"], build["dockerfile"])
    sent = Path(f"{dockerfile}.dockerignore").read_text().split()
    copied = " ".join(re.findall(r"^COPY (?:--\S+ )?(.+) \S+$", dockerfile.read_text(), re.MULTILINE)).split()
    assert copied
    for name in copied:
        assert Path(build["context"], name).exists()
        assert f"!{name}" in sent
