"""The chart, against a real API server that enforces the restricted Pod Security level."""

import json
from pathlib import Path

import pytest
import yaml

from examples.local_server import ROOT, Server
from tests.deploy.processes import CHART, free_ports, output_of, run, running
from tests.e2e import networks
from tests.e2e.stage import until
from tests.e2e.test_access import certify

NAMESPACE = "restricted"
SECURE = {"tls": {"secretName": "a", "clientCaSecretName": "b"}, "tokenSecretName": "c"}
MODELS = {
    "models": [{"name": "mine", **networks.VIEW, "encoder": {"path": "/models/encoder.onnx"}}],
    "modelVolume": {"persistentVolumeClaim": {"claimName": "networks"}},
}
MONITORED = {"serviceMonitor": True, "prometheusRule": True, "dashboards": True}
ENVIRONMENT = {
    "env": [
        {"name": "CUDA_DEVICE_MAX_CONNECTIONS", "value": "8"},
        {"name": "NOTE", "value": 'a: "b"\n{{ c }}'},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ],
    "envFrom": [{"configMapRef": {"name": "a"}}, {"secretRef": {"name": "b"}, "prefix": "B_"}],
}
COMBINATIONS = {
    "default": {},
    "cpu": {"gpus": 0, "replicas": 1, "disruptionBudget": {"enabled": False}},
    "gpu nodes": {"gpus": 4, "runtimeClassName": "nvidia", "nodeSelector": {"pool": "h100"}},
    "models": MODELS,
    "environment": ENVIRONMENT,
    "secure": SECURE | {"tracing": {"endpoint": "https://collector"}},
    "closed": {"networkPolicy": {"clients": [], "scrapers": []}},
    "monitored": {"monitoring": MONITORED | {"labels": {"release": "prometheus"}}},
    "autoscaled": {"autoscaling": {"enabled": True}},
    "by queue wait": {"autoscaling": {"enabled": True, "laneUse": None}},
}
COMBINATIONS["all"] = {
    k: v
    for name in ("gpu nodes", "models", "secure", "monitored", "autoscaled")
    for k, v in COMBINATIONS[name].items()
}


def helm(values, chart=CHART):
    command = (
        "helm",
        "template",
        "rigs",
        chart,
        "--namespace",
        NAMESPACE,
        "--kube-version",
        "1.34.0",
    )
    return run(*command, "--values", "-", given=json.dumps(values))


def render(values, chart=CHART):
    done = helm(values, chart)
    assert done.returncode == 0, done.stderr
    return [item for item in yaml.safe_load_all(done.stdout) if item]


def first(kind, values):
    return next(item for item in render(values) if item["kind"] == kind)


def monitoring_kind(kind):
    """The operator's kind, with no schema for its fields."""
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    clients, peers, port = free_ports(3)
    store = f"http://127.0.0.1:{clients}"
    ca = certify(folder, "ca")
    identity = certify(folder, "api", ca)
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    etcd = ["etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    api = ["kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}"]
    api += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]
    api += ["--endpoint-reconciler-type=none", f"--token-auth-file={folder}/tokens"]
    api += [f"--tls-cert-file={identity.cert}", f"--tls-private-key-file={identity.key}"]
    api += [f"--service-account-key-file={ca.cert}", f"--service-account-signing-key-file={ca.key}"]
    api += ["--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"]
    command = [
        "kubectl",
        "--kubeconfig=/dev/null",
        f"--server=https://127.0.0.1:{port}",
        "--token=test",
    ]
    command += [f"--certificate-authority={ca.cert}", f"--cache-dir={folder}/cache"]
    with (folder / "log").open("w") as log, running(*etcd, stderr=log), running(*api, stderr=log):
        until(lambda: run(*command, "get", "--raw=/readyz").returncode == 0)
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        namespace = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAMESPACE, "labels": labels},
        }
        kinds = map(monitoring_kind, ("ServiceMonitor", "PrometheusRule"))
        output_of(*command, "create", "-f-", given=yaml.safe_dump_all([namespace, *kinds]))
        output_of(*command, "wait", "--for=condition=Established", "crd", "--all")
        yield [
            *command,
            "--warnings-as-errors",
            "create",
            "--dry-run=server",
            "--validate=strict",
            "-f-",
        ]


@pytest.mark.parametrize("name", COMBINATIONS)
def test_the_api_server_accepts_it(kubectl, name):
    items = render(COMBINATIONS[name])
    assert len(output_of(*kubectl, given=yaml.safe_dump_all(items)).splitlines()) == len(items)


def test_it_accepts_the_replay_job(kubectl):
    job = (ROOT / "deploy/replay-job.yaml").read_text()
    assert "job.batch/replay" in output_of(*kubectl, "--namespace", NAMESPACE, given=job)


def test_it_would_refuse_a_privileged_pod(kubectl):
    deployment = first("Deployment", {})
    deployment["spec"]["template"]["spec"]["securityContext"].pop("runAsNonRoot")
    done = run(*kubectl, given=json.dumps(deployment))
    assert done.returncode != 0
    assert "would violate PodSecurity" in done.stderr


def test_every_option_makes_its_object():
    assert sorted(item["kind"] for item in render(COMBINATIONS["all"])) == [
        "ConfigMap",
        "ConfigMap",
        "Deployment",
        "HorizontalPodAutoscaler",
        "NetworkPolicy",
        "PodDisruptionBudget",
        "PrometheusRule",
        "Service",
        "Service",
        "ServiceMonitor",
    ]
    (container,) = first("Deployment", {"gpus": 4})["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 4
    assert "--backend=cuda" in container["args"]
    assert not first("NetworkPolicy", COMBINATIONS["closed"])["spec"]["ingress"]


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ({"replica": 3}, "replica"),
        ({"gpus": "one"}, "gpus"),
        ({"monitoring": {"latencyBudgetSeconds": 0.03}}, "latencyBudgetSeconds"),
        ({"tls": {"clientCaSecretName": "a"}}, "needs tls.secretName"),
        ({"env": {"A": "1"}}, "/env"),
        ({"env": [{"name": "A", "value": 1}]}, "/env/0/value"),
        ({"env": [{"name": "A", "values": "1"}]}, "'values'"),
        ({"envFrom": [{"configMap": {"name": "a"}}]}, "configMapRef"),
    ],
)
def test_wrong_values_are_named(values, text):
    done = helm(values)
    assert (done.returncode, text in done.stderr) == (1, True)


def test_the_environment_reaches_the_container_as_given():
    (container,) = first("Deployment", ENVIRONMENT)["spec"]["template"]["spec"]["containers"]
    assert {key: container[key] for key in ENVIRONMENT} == ENVIRONMENT


def test_a_change_of_models_rolls_the_pods():
    changes = MODELS, MODELS | {"modelRevision": "2"}, MODELS | {"models": [{"name": "other"}]}
    templates = {json.dumps(first("Deployment", values)["spec"]["template"]) for values in changes}
    assert len(templates) == 3


def test_pods_that_reload_are_rolled_only_by_the_revision():
    values = MODELS | {"reloadModels": True}
    changes = values, values | {"models": [{"name": "other"}]}, values | {"modelRevision": "2"}
    old, edited, revised = (first("Deployment", each)["spec"]["template"] for each in changes)
    assert old == edited != revised
    assert "--watch-config-seconds=5" in old["spec"]["containers"][0]["args"]


def test_tracing_is_off_until_it_has_an_endpoint():
    def flags(values):
        return set(first("Deployment", values)["spec"]["template"]["spec"]["containers"][0]["args"])

    added = flags({"tracing": {"endpoint": "http://127.0.0.1:4318", "ratio": 0.25}}) - flags({})
    assert added == {"--otlp-endpoint=http://127.0.0.1:4318", "--trace-ratio=0.25"}


def test_by_default_only_the_namespace_may_call_and_only_traces_leave():
    policy = first("NetworkPolicy", {})["spec"]
    assert policy["ingress"][0] == {"from": [{"podSelector": {}}], "ports": [{"port": "grpc"}]}
    assert (policy["policyTypes"], policy["egress"]) == (["Ingress", "Egress"], None)
    for values in (
        {"tracing": {"endpoint": "http://collector:9999/"}},
        {"env": [{"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector:9999"}]},
    ):
        (rule,) = first("NetworkPolicy", values)["spec"]["egress"]
        assert {port["port"] for port in rule["ports"]} == {53, 4318, 9999}


def test_the_kserve_example_has_no_public_route():
    _, service = yaml.safe_load_all((ROOT / "deploy/kserve.yaml").read_text())
    for domain in ("knative.dev", "kserve.io"):
        assert service["metadata"]["labels"][f"networking.{domain}/visibility"] == "cluster-local"


def test_the_server_takes_the_kserve_runtimes_flags():
    runtime, _ = yaml.safe_load_all((ROOT / "deploy/kserve.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    assert f"--listen=0.0.0.0:{container['ports'][0]['containerPort']}" in container["args"]
    flags = [a.replace("/mnt/models", f"{ROOT}/server/model") for a in container["args"]]
    with Server(*(a.replace("=cuda", "=cpu") for a in flags if "listen=" not in a)) as server:
        assert "surround" in server.bevctl("models").stdout


def test_the_grace_period_covers_the_drain():
    pod = first("Deployment", {"shutdown": {"delaySeconds": 7, "graceSeconds": 90}})["spec"][
        "template"
    ]["spec"]
    assert pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] == 7
    assert "--grace-seconds=90" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] > 7 + 90 + 1


def test_the_rendered_rules_and_dashboards_are_whole(tmp_path):
    values = {"monitoring": MONITORED | {"latencyBudgetSeconds": 0.02}}
    rules = yaml.safe_dump(first("PrometheusRule", values)["spec"], width=9999)
    (tmp_path / "rules.yaml").write_text(rules)
    output_of("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert "0.02" in rules
    assert "rigs-bevserve-headless" in rules
    boards = first("ConfigMap", values)["data"]
    assert boards["bevserve-latency.json"] == (CHART / "files/dashboards/latency.json").read_text()


def test_the_server_starts_from_what_it_renders(tmp_path):
    values = MODELS | SECURE | {"gpus": 0, "reloadModels": True, "extraArgs": ["--lanes=1"]}
    (container,) = first("Deployment", values)["spec"]["template"]["spec"]["containers"]
    folders = {m["name"]: tmp_path / m["mountPath"][1:] for m in container["volumeMounts"]}
    for folder in folders.values():
        folder.mkdir(parents=True)
    ca = certify(folders["client-ca"], "ca")
    identity = certify(folders["tls"], "tls", ca)
    (folders["tokens"] / "tokens").write_text("open-sesame")
    networks.write(folders["models"], "encoder", "onnx", *networks.ENCODERS["joined"][:2])
    config = first("ConfigMap", values)["data"]["models.yaml"]
    (folders["config"] / "models.yaml").write_text(
        config.replace("/models/", f"{folders['models']}/")
    )

    # The files are under tmp_path rather than the root, and the ports on loopback.
    flags = [a.replace("=/", f"={tmp_path}/") for a in container["args"] if "listen=" not in a]
    with Server(*flags) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.get(container[probe]["httpGet"]["path"]) == "ok\n"
        access = "--tls-ca", ca.cert, "--tls-cert", identity.cert, "--tls-key", identity.key
        done = server.bevctl("models", *access, "--token-file", Path(folders["tokens"], "tokens"))
    assert "mine             network" in done.stdout, done.stderr
