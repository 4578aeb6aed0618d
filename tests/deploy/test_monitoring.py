"""The dashboards and alerts, against a real Prometheus that scrapes a server under load."""

import json
import math
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

from deploy import dashboards
from examples.demo.street import Street
from examples.local_server import BIN, ROOT, Server
from tests.deploy.processes import CHART, free_ports, output_of, running
from tests.e2e import networks
from tests.e2e.stage import until
from tests.e2e.test_access import certify

ALERTS = CHART / "files/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
BOARDS = [json.loads(path.read_text()) for path in sorted(dashboards.FOLDER.iterdir())]
PANELS = {panel["title"]: panel for board in BOARDS for panel in board["panels"]}
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    Street().write_sample(folder / "street")
    encoder = networks.write(folder, "encoder", "onnx", *networks.ENCODERS["joined"][:2])
    model = {"name": "mine", **networks.VIEW, "encoder": encoder, "cameras": ["absent"]}
    model["strict_cameras"] = False
    example = {"grid": torch.zeros(networks.GRID)}
    head = networks.write(folder, "head", "onnx", lambda _, grid: grid * 2, example)
    model["head"] = head | {"outputs": ["twice"]}
    (folder / "models.yaml").write_text(yaml.safe_dump({"models": [model]}))
    shutil.copy(ALERTS, folder)
    (port,) = free_ports(1)
    # Some series exist only with TLS and tokens.
    ca = certify(folder, "ca")
    identity = certify(folder, "server", ca)
    (folder / "tokens").write_text("open-sesame")
    tokens = "--token-file", folder / "tokens"
    secured = "--tls-cert", identity.cert, "--tls-key", identity.key, *tokens

    def query(text):
        """The finite values that it gives."""
        url = f"http://127.0.0.1:{port}/api/v1/query?" + urllib.parse.urlencode({"query": text})
        with HTTP.open(url) as reply:
            values = [float(item["value"][1]) for item in json.load(reply)["data"]["result"]]
        return list(filter(math.isfinite, values))

    def has_a_rate():
        try:
            return query("rate(bevserve_call_duration_seconds_count[1m]) > 0")
        except urllib.error.URLError:
            return False

    with Server("--backend", "cpu", "--config", folder / "models.yaml", *secured) as server:
        config = yaml.safe_load((ROOT / "docker/prometheus.yaml").read_text())
        config["global"]["scrape_interval"] = "250ms"
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.http]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        prometheus = ["prometheus", f"--config.file={folder}/prometheus.yaml"]
        prometheus += [
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        load = [
            BIN / "bevctl",
            "bench",
            folder / "street",
            "--target",
            server.target,
            "--model=mine",
            "--outputs=twice",
        ]
        access = "--tls-ca", ca.cert, *tokens
        with running(*prometheus), running(*load, *access, "--rate=5", "--seconds=300"):
            until(has_a_rate)
            yield SimpleNamespace(server=server, query=query)


def test_the_committed_dashboards_are_current():
    assert {path: path.read_text() for path in dashboards.FOLDER.iterdir()} == dashboards.files()


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_has_data(scraped, title):
    for target in PANELS[title]["targets"]:
        text = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
        assert scraped.query(text), text


def test_the_dashboards_variables_have_values(scraped):
    for variable in BOARDS[0]["templating"]["list"][1:]:
        name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert scraped.query(f'{name}{{{label}!=""}}')


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_every_selector_of_an_alert_has_data(scraped, rule):
    selectors = re.findall(r"\w+\{[^}]*\}", rule["expr"])
    assert len(selectors) == len(re.findall(r"\b(?:bevserve_\w+|up)\b", rule["expr"])) > 0
    for selector in selectors:
        assert scraped.query(selector), selector


def test_the_autoscalers_metrics_have_data(scraped):
    rules = yaml.safe_load((ROOT / "deploy/prometheus-adapter.yaml").read_text())["rules"]["custom"]
    for rule in rules:
        assert rule["name"]["as"] in (CHART / "templates/autoscaler.yaml").read_text()
        assert scraped.query(rule["seriesQuery"])
        text = rule["metricsQuery"].replace("<<.Series>>", rule["seriesQuery"].partition("{")[0])
        text = text.replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'pod="bevserve"')
        (value,) = scraped.query(text)
        assert value > 0


def test_promtool_finds_nothing_wrong_with_the_metrics(scraped):
    assert output_of("promtool", "check", "metrics", given=scraped.server.get("/metrics")) == ""


def test_each_alert_fires_on_its_cause_and_not_before():
    cases = Path(__file__).with_name("alerts_test.yaml")
    assert all(rule["alert"] in cases.read_text() for rule in RULES)
    output_of("promtool", "test", "rules", cases)
