"""For scripts/test-image: runs an image's files as its configuration says, and checks a frame.

usage: check_image TARGET INSPECT_JSON ROOT_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

from examples.demo.street import Street
from tests.deploy.processes import free_ports, running
from tests.e2e import networks
from tests.e2e.stage import until

STREET = "/opt/bevserve/share/bevserve/street"
# In a mount namespace of its own: the root is read-only, and /tmp is the given folder.
ENTER = """
root=$1 tmp=$2 user=$3; shift 3
set -e
mount --bind "$root" "$root"
mount --bind "$tmp" "$root/tmp"
for folder in /dev /proc /sys; do mount --rbind "$folder" "$root$folder"; done
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" /usr/bin/env -i "$@"
"""


def check(target, config, root, tmp):
    grpc, http = (f"127.0.0.1:{port}" for port in free_ports(2))
    loopback = f"BEVSERVE_LISTEN={grpc}", f"BEVSERVE_METRICS_LISTEN={http}"
    inside = ["unshare", "--mount", "sh", "-c", ENTER, "sh", root, tmp, config["User"]]
    inside += [*config["Env"], *loopback]

    def succeeds(*command):
        return subprocess.run([*inside, *command], check=False).returncode == 0

    assert not config["User"].startswith("0")
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video" in config["Env"]
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in config["Env"]
    assert not succeeds("touch", "/var/tmp/file")
    healthcheck = config["Healthcheck"]["Test"][1:]
    assert not succeeds(*healthcheck)

    runtime = "pt" if target == "torch" else "onnx"
    encoder = networks.write(tmp, "encoder", runtime, *networks.ENCODERS["joined"][:2])
    models = [
        {"name": "surround", "preset": "surround"},
        {"name": "network", "encoder": encoder, **networks.VIEW},
    ]
    (tmp / "models.yaml").write_text(yaml.safe_dump({"models": models}))
    with running(*inside, *config["Entrypoint"], "--config=/tmp/models.yaml") as server:
        until(lambda: server.poll() is not None or succeeds(*healthcheck))
        for model in ("surround", "network"):
            assert succeeds(
                "bevctl",
                "infer",
                STREET,
                "--target",
                grpc,
                "--model",
                model,
                "--out",
                f"/tmp/{model}.npy",
            )
        server.terminate()
        assert server.wait() == 0
    agreement = Street().agreement(np.load(tmp / "surround.npy"), low=-16, step=0.2)
    assert agreement > 0.8
    assert np.load(tmp / "network.npy").any()
    print(
        f"{target}: served both models; the grid's correlation with the street is {agreement:.3f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        image = json.loads(Path(sys.argv[2]).read_text())
        check(sys.argv[1], image["Docker"]["config"], sys.argv[3], Path(folder))
