"""Certificates that a handshake would reject never replace working ones."""

import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from examples.local_server import Server
from tests.e2e.stage import until
from tests.e2e.wire import Client

DAY = 86400
EXPIRED, FUTURE = {"start": -2 * DAY, "end": -DAY}, {"start": DAY, "end": 2 * DAY}
AUTHORITY = "basicConstraints=critical,CA:TRUE"
RELOADS = 'bevserve_credential_reloads_total{{result="{}"}}'
EXPIRY = 'bevserve_certificate_expiry_time_seconds{{file="{}"}}'
# Before OpenSSL 3.4, only `openssl ca` can set a certificate's dates.
CA_CONFIG = """
[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
policy = any
[any]
commonName = supplied
"""


def issue(folder, name, signer=None, *, start=-DAY, end=DAY, key="P-256", md="sha256", use=""):
    """A certificate that is valid from `start` to `end` seconds from now, with its chain."""
    work = Path(tempfile.mkdtemp(dir=folder))
    (work / "config").write_text(CA_CONFIG)
    (work / "index").touch()
    (work / "extensions").write_text(f"subjectAltName=IP:127.0.0.1\n{use}\n")

    def openssl(*words):
        subprocess.run(["openssl", *words], cwd=work, check=True, capture_output=True)

    kind = [key] if key.startswith("rsa") else ["ec", "-pkeyopt", f"ec_paramgen_curve:{key}"]
    files = "-keyout", "key", "-out", "request"
    openssl("req", "-new", "-noenc", "-subj", f"/CN={name}", "-newkey", *kind, *files)
    now = int(time.time())
    first, last = (time.strftime("%y%m%d%H%M%SZ", time.gmtime(now + t)) for t in (start, end))
    words = ["ca", "-batch", "-notext", "-config", "config", "-extfile", "extensions", "-md", md]
    words += ["-in", "request", "-out", "chain", "-startdate", first, "-enddate", last]
    words += ["-cert", signer.cert] if signer else ["-selfsign"]
    openssl(*words, "-keyfile", signer.key if signer else "key")
    if signer and not signer.is_root:
        (work / "chain").write_text((work / "chain").read_text() + signer.cert.read_text())
    return SimpleNamespace(cert=work / "chain", key=work / "key", is_root=not signer, end=now + end)


def serve(identity, *flags):
    files = "--tls-cert", identity.cert, "--tls-key", identity.key
    return Server("--backend", "cpu", "--stall-seconds", "1", *files, *flags)


def can_call(server, root, identity=None):
    pair = [identity.key.read_bytes(), identity.cert.read_bytes()] if identity else []
    credentials = grpc.ssl_channel_credentials(root.cert.read_bytes(), *pair)
    return bool(Client(server, credentials).models().models)


def overwrite(old, new):
    old.key.write_bytes(new.key.read_bytes())
    old.cert.write_bytes(new.cert.read_bytes())


def await_log(server, text):
    until(lambda: text in "".join(server.log))


@pytest.fixture
def root(tmp_path):
    return issue(tmp_path, "root", use=AUTHORITY, end=9 * DAY)


@pytest.mark.parametrize(
    ("leaf", "intermediate", "reason"),
    [
        (EXPIRED, None, "certificate has expired"),
        (FUTURE, None, "certificate is not yet valid"),
        ({"key": "rsa:1024"}, None, "ee key too small"),
        ({"md": "sha1"}, None, "signature is too weak"),
        ({"key": "secp256k1"}, None, "a TLS handshake with it fails"),
        ({"use": "extendedKeyUsage=clientAuth"}, None, "certificate purpose"),
        ({}, EXPIRED, "certificate has expired"),
        ({}, {"key": "rsa:1024"}, "ca key too small"),
        ({}, {"md": "sha1"}, "signature is too weak"),
        ({}, {"use": "basicConstraints=CA:FALSE"}, "invalid CA certificate"),
    ],
)
def test_an_unusable_certificate_is_refused(tmp_path, root, leaf, intermediate, reason):
    signer = root
    if intermediate:
        signer = issue(tmp_path, "intermediate", root, **{"use": AUTHORITY, **intermediate})
    good, bad = issue(tmp_path, "good", root), issue(tmp_path, "bad", signer, **leaf)
    with pytest.raises(RuntimeError, match=f"--tls-cert: .*{reason}"), serve(bad):
        pass
    with serve(good) as server:
        overwrite(good, bad)
        await_log(server, reason)
        until(lambda: server.metrics()[RELOADS.format("failed")] > 0)
        assert server.metrics()[RELOADS.format("ok")] == 0
        assert can_call(server, root)


@pytest.mark.parametrize("key", ["P-256", "P-384", "rsa:2048"])
def test_a_chain_works_and_expires_with_its_first_member(tmp_path, root, key):
    intermediate = issue(tmp_path, "intermediate", root, use=AUTHORITY, end=2 * DAY)
    leaf = issue(tmp_path, "leaf", intermediate, end=3 * DAY, key=key)
    leaf.cert.write_text(leaf.cert.read_text() + root.cert.read_text())
    with serve(leaf) as server:
        assert can_call(server, root)
        assert server.metrics()[EXPIRY.format("tls-cert")] == intermediate.end


@pytest.mark.parametrize("md", ["sha256", "sha1"])
def test_a_self_signed_certificate_works(tmp_path, md):
    own = issue(tmp_path, "own", md=md)
    with serve(own, "--tls-client-ca", own.cert) as server:
        assert can_call(server, own, own)


def test_a_certificate_is_taken_up_once_valid_and_reported_once_expired(tmp_path, root):
    old = issue(tmp_path, "old", root)
    with serve(old) as server:
        early = issue(tmp_path, "early", root, start=2, end=2 * DAY)
        overwrite(old, early)
        until(lambda: server.metrics()[EXPIRY.format("tls-cert")] == early.end)
        assert can_call(server, root)

        def renew_until_one_is_taken_up():
            brief = issue(tmp_path, "brief", root, end=2)
            overwrite(old, brief)
            until(lambda: time.time() > brief.end)
            return server.metrics()[EXPIRY.format("tls-cert")] != early.end

        until(renew_until_one_is_taken_up)
        await_log(server, "the --tls-cert in use has expired")


@pytest.mark.parametrize("fault", [EXPIRED, FUTURE, {"key": "rsa:1024"}])
def test_client_authorities_must_include_a_usable_one(tmp_path, root, fault):
    identity, bad = issue(tmp_path, "both", root), issue(tmp_path, "bad", use=AUTHORITY, **fault)
    with (
        pytest.raises(RuntimeError, match=r"--tls-client-ca: .*no usable authority"),
        serve(identity, "--tls-client-ca", bad.cert),
    ):
        pass
    bundle = tmp_path / "clients.crt"
    bundle.write_text(root.cert.read_text())
    with serve(identity, "--tls-client-ca", bundle) as server:
        bundle.write_text(bad.cert.read_text())
        await_log(server, "no usable authority")
        assert can_call(server, root, identity)
        bundle.write_text(bad.cert.read_text() + root.cert.read_text())
        await_log(server, 'one authority will be refused: "/CN=bad"')
        await_log(server, "reloaded the TLS files")
        assert can_call(server, root, identity)
        assert server.metrics()[EXPIRY.format("tls-client-ca")] == root.end
