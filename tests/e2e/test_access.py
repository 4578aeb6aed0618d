"""TLS, client certificates and tokens."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc import StatusCode

import bevserve
from examples.local_server import BIN, Server
from tests.e2e.stage import Stream, Unary, code_of, frame, until, value_in
from tests.e2e.wire import Client, pb

RELOADS = "bevserve_credential_reloads_total"


def certify(folder, name, signer=None):
    files = SimpleNamespace(cert=folder / f"{name}.crt", key=folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-subj", f"/CN={name}", "-keyout", files.key, "-out", files.cert]
    if signer:
        command += ["-CA", signer.cert, "-CAkey", signer.key]
        command += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:bevserve.test"]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.fixture
def pki(tmp_path):
    """Two authorities, each with a server and a client."""

    def family(name):
        ca = certify(tmp_path, name)
        server, client = (certify(tmp_path, f"{name}-{role}", ca) for role in ("server", "client"))
        return SimpleNamespace(ca=ca, server=server, client=client)

    return family("old"), family("new")


def flags_of(family):
    return "--tls-cert", family.server.cert, "--tls-key", family.server.key


def connect(stage, ca, identity=None):
    pair = [identity.key.read_bytes(), identity.cert.read_bytes()] if identity else []
    return Client(stage, grpc.ssl_channel_credentials(ca.cert.read_bytes(), *pair))


def test_tls(start, pki):
    old, new = pki
    stage = start(*flags_of(old))
    assert value_in(Unary(connect(stage, old.ca), frame(3)).result()) == 3
    assert code_of(connect(stage, new.ca).models) == StatusCode.UNAVAILABLE
    assert code_of(stage.client.models) == StatusCode.UNAVAILABLE
    trusting = "models", "--retries", "0", "--tls-ca", old.ca.cert
    assert stage.bevctl(*trusting).returncode == 0
    assert stage.bevctl(*trusting, "--tls-server-name", "bevserve.test").returncode == 0
    assert stage.bevctl(*trusting, "--tls-server-name", "other.test").returncode == 1
    assert stage.bevctl("models", "--retries", "0", "--tls").returncode == 1


def test_mutual_tls(start, pki):
    old, new = pki
    stage = start(*flags_of(old), "--tls-client-ca", old.ca.cert)
    assert value_in(Stream(connect(stage, old.ca, old.client), frame(3)).result()) == 3
    for identity in (None, new.client):
        assert code_of(connect(stage, old.ca, identity).models) == StatusCode.UNAVAILABLE
    identity = "--tls-cert", old.client.cert, "--tls-key", old.client.key
    assert stage.bevctl("models", "--tls-ca", old.ca.cert, *identity).returncode == 0


def test_certificates_rotate_under_an_open_stream(start, pki, tmp_path):
    old, new = pki
    authority = tmp_path / "clients.crt"
    authority.write_bytes(old.ca.cert.read_bytes())
    stage = start(*flags_of(old), "--tls-client-ca", authority)
    stream = Stream(connect(stage, old.ca, old.client), frame(1))
    assert value_in(stream.result()) == 1

    new.server.cert.replace(old.server.cert)  # and now it does not match its key
    stage.await_total(1, RELOADS, "failed")
    assert connect(stage, old.ca, old.client).models().models
    authority.write_bytes(b"\xef\xbb\xbf" + new.ca.cert.read_bytes().replace(b"\n", b"\r\n"))
    new.server.key.replace(old.server.key)
    stage.await_total(1, RELOADS, "ok")
    assert connect(stage, new.ca, new.client).models().models
    assert code_of(connect(stage, new.ca, old.client).models) == StatusCode.UNAVAILABLE
    stream.send(frame(2))
    assert value_in(stream.result()) == 2


def test_files_that_cannot_be_used_stop_the_start(pki, tmp_path):
    old, new = pki
    cut, utf16 = tmp_path / "cut.crt", tmp_path / "tokens"
    cut.write_bytes(old.server.cert.read_bytes() + old.ca.cert.read_bytes()[:-99])
    utf16.write_text("open-sesame\n", "utf-16")
    for flags, text in (
        (("--tls-cert", old.server.cert, "--tls-key", new.server.key), "not the key of the cert"),
        (("--tls-cert", cut, "--tls-key", old.server.key), "not whole certificates"),
        (("--tls-cert", old.server.cert, "--tls-key", old.ca.cert), "not an unencrypted private"),
        (("--tls-client-ca", old.ca.cert), "requires --tls-cert"),
        (("--token-file", utf16), "line 1 is not a token"),
        (("--token-file", ""), "--token-file: "),
        (("--token-file", "/dev/null"), "it holds no token"),
        (("--token-file", tmp_path / "absent"), "does not exist"),
    ):
        with pytest.raises(RuntimeError, match=text):
            Server("--backend", "cpu", *flags)


def test_tokens_are_demanded_reloaded_and_never_logged(start, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_bytes(b"\xef\xbb\xbf# the rigs\r\nsecret-one\r\n\r\n  secret-two \r\n")
    stage = start("--token-file", tokens, "--log-level", "debug")

    def code_with(header):
        method = stage.client.method("unary_unary", "ListModels")
        return code_of(lambda: method(pb.ListModelsRequest(), metadata=[("authorization", header)]))

    assert code_with("Bearer secret-one") == code_with("bearer secret-two") == StatusCode.OK
    for header in ("Bearer secret-on", "Bearer secret-one1", "secret-one", "Bearer ", "Bearer #"):
        assert code_with(header) == StatusCode.UNAUTHENTICATED
    for kind in (Unary, Stream):
        assert code_of(kind(stage.client, frame()).result) == StatusCode.UNAUTHENTICATED
    assert stage.client.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    assert stage.bevctl("models", "--token-file", tokens).returncode == 0
    assert "--token-file" in stage.bevctl("models").stderr

    tokens.write_text("secret with spaces")
    until(lambda: stage.total(RELOADS, "failed") > 0)
    assert code_with("Bearer secret-one") == StatusCode.OK
    tokens.write_text("secret-three")
    until(lambda: code_with("Bearer secret-three") == StatusCode.OK)
    assert code_with("Bearer secret-one") == StatusCode.UNAUTHENTICATED
    assert "secret" not in "".join(stage.log) + stage.get("/metrics")


def test_a_token_leaves_the_host_in_the_clear_only_if_that_is_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "::ffff:127.0.0.1")
    tokens = tmp_path / "tokens"
    tokens.write_text("secret")
    with Server("--backend", "cpu", "--token-file", tokens) as server:
        # This is loopback, but in a form that the clients do not take for it.
        target = f"ipv6:[::ffff:127.0.0.1]:{server.target.split(':')[1]}"
        with pytest.raises(bevserve.InputError, match="cleartext_token"):
            bevserve.Client(target, token="secret")
        with bevserve.Client(target, token="secret", cleartext_token=True) as client:
            assert client.models()
        command = [BIN / "bevctl", "models", "--target", target, "--token-file", tokens]
        refused = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (refused.returncode, "--cleartext-token" in refused.stderr) == (1, True)
        subprocess.run([*command, "--cleartext-token"], capture_output=True, check=True)


@pytest.mark.parametrize("remove", [lambda path: path.write_text("# none left\n"), Path.unlink])
def test_removing_the_last_token_revokes_it(tmp_path, remove):
    tokens = tmp_path / "tokens"
    tokens.write_text("secret\n")
    with Server("--backend", "cpu", "--token-file", tokens, "--stall-seconds", "1") as server:
        method = Client(server).method("unary_unary", "ListModels")

        def code_with(header):
            metadata = [("authorization", header)]
            return code_of(lambda: method(pb.ListModelsRequest(), metadata=metadata))

        assert code_with("Bearer secret") == StatusCode.OK
        remove(tokens)
        until(lambda: code_with("Bearer secret") == StatusCode.UNAUTHENTICATED)
        assert code_with("Bearer ") == StatusCode.UNAUTHENTICATED
        until(lambda: server.metrics()["bevserve_tokens"] == 0)
        until(lambda: "every token is revoked" in "".join(server.log))
        tokens.write_text("secret\n")
        until(lambda: code_with("Bearer secret") == StatusCode.OK)


def test_a_token_file_that_is_empty_at_one_read_revokes_nothing(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("secret\n")
    with Server("--backend", "cpu", "--token-file", tokens, "--stall-seconds", "1") as server:
        # A pipe gives exactly one read an empty file: the real one is back before that read ends.
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "next").write_text("secret\n")
        (tmp_path / "pipe").replace(tokens)
        with tokens.open("w"):
            (tmp_path / "next").replace(tokens)
        until(lambda: "reloaded the tokens" in "".join(server.log))
    assert "keeping the old tokens" in "".join(server.log)
    assert "revoked" not in "".join(server.log)
