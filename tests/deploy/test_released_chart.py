"""Values that were written for the released chart work with this one."""

import json

import pytest
import yaml

from examples.local_server import ROOT
from tests.deploy.processes import CHART
from tests.deploy.test_chart import render
from tests.release.release import assert_kept, unpack

# These turn on every object that the release could make.
SWITCHES = {
    "models": [{"name": "mine", "preset": "lss"}],
    "networkPolicy": {"enabled": True},
    "monitoring": {"serviceMonitor": True, "prometheusRule": True, "dashboards": True},
    "autoscaling": {"enabled": True},
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release")) / CHART.relative_to(ROOT)


def keys_in(schema, prefix=""):
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from keys_in(inner, f"{prefix}{key}.")


def test_every_value_is_still_known(released):
    old, new = (
        set(keys_in(json.loads((chart / "values.schema.json").read_text())))
        for chart in (released, CHART)
    )
    assert "shutdown.graceSeconds" in old
    assert_kept(old, new)


def test_an_upgrade_keeps_each_objects_name_and_selector(released):
    """Clients find the Services by name, and a Deployment's selector cannot be changed."""
    values = yaml.safe_load((released / "values.yaml").read_text())
    for key, value in SWITCHES.items():
        values[key] = values[key] | value if isinstance(value, dict) else value
    old, new = (
        {
            (item["kind"], item["metadata"]["name"]): item.get("spec", {}).get("selector")
            for item in render(values, chart)
        }
        for chart in (released, CHART)
    )
    assert {name: new.get(name, "missing") for name in old} == old
