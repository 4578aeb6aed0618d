"""What can be checked of the Compose files with no engine."""

import json
from pathlib import Path

import pytest

from examples.local_server import ROOT, Server
from tests.deploy.processes import output_of
from tests.e2e.wire import Client


@pytest.mark.parametrize("gpu", [False, True])
def test_compose_takes_the_files_and_the_server_its_command(gpu):
    files = ["-f", ROOT / "docker/compose.yaml", *(["-f", ROOT / "docker/compose.gpu.yaml"] * gpu)]
    config = output_of("docker-compose", *files, "--profile=load", "config", "--format=json")
    services = json.loads(config)["services"]
    assert services.keys() == {"bevserve", "prometheus", "grafana", "load"}
    for service in services.values():
        assert all(
            Path(v["source"]).exists() for v in service.get("volumes", []) if v["type"] == "bind"
        )
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))

    assert (
        services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    )

    bevserve = services["bevserve"]
    assert ("--backend=cuda" in bevserve["command"]) == ("video" in json.dumps(bevserve)) == gpu
    models = bevserve["volumes"][0]["source"]
    flags = (
        f.replace("/models/", f"{models}/").replace("=cuda", "=cpu") for f in bevserve["command"]
    )
    with Server(*flags) as server:
        names = [model.name for model in Client(server).models().models]
    assert any(f"--model={name}" in services["load"]["command"] for name in names)
