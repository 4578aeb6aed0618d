"""No caller is given a history that another began. One connection stands for a proxy's."""

import queue
import uuid

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from examples.local_server import Server
from tests.e2e.conftest import serve
from tests.fleet.test_triton_clients import drive, in_sequence, parameter, write_config


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    (folder / "tokens").write_text("ours\ntheirs\n")
    flags = "--config", write_config(folder), "--token-file", folder / "tokens"
    yield from serve("--backend", backend, *flags)


@pytest.fixture
def connect(server):
    """Opens a connection. Gives a function that sends frame n, and gives the frames it used."""
    clients = []

    def one():
        own = [("grpc.use_local_subchannel_pool", 1)]
        clients.append(client := triton.InferenceServerClient(server.target, channel_args=own))

        def send(n, sequence_id, token="ours"):
            headers = {"authorization": f"Bearer {token}"}
            result = client.infer(
                "temporal", drive(n), **in_sequence(n, sequence_id), headers=headers
            )
            return parameter(result, "earlier_frames")

        return send

    yield one
    for client in clients:
        client.close()


@pytest.mark.parametrize("sequence_id", [1, str(uuid.UUID(int=1))])
def test_each_token_has_its_own_sequences(connect, sequence_id):
    send = connect()
    send(0, sequence_id)
    with pytest.raises(InferenceServerException, match="has not begun here"):
        send(1, sequence_id, "theirs")
    assert send(0, sequence_id, "theirs") == [None]
    assert send(1, sequence_id) == [10**8]
    assert send(2, sequence_id, "theirs") == [10**8]


def test_each_connection_has_its_own_sequences_unless_the_id_is_a_uuid(connect):
    first, second, unique = connect(), connect(), str(uuid.UUID(int=2))
    for sequence_id in (2, unique):
        first(0, sequence_id)
    with pytest.raises(InferenceServerException, match="make its id a UUID"):
        second(1, 2)
    assert second(1, unique) == [10**8]


def test_a_second_caller_behind_a_proxy_cannot_begin_an_open_sequence(connect):
    send = connect()
    send(0, 3)
    with pytest.raises(InferenceServerException, match="is open already"):
        send(0, 3)
    assert send(1, 3) == [10**8]


def test_an_old_stream_ends_once_its_token_is_revoked(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("old")
    flags = "--token-file", tokens, "--max-connection-age-seconds", "0.1", "--stall-seconds", "2"
    with (
        Server("--backend", "cpu", *flags) as server,
        triton.InferenceServerClient(server.target) as client,
    ):
        answers = queue.SimpleQueue()
        headers = {"authorization": "Bearer old"}
        client.start_stream(lambda result, error: answers.put(error or result), headers=headers)
        client.async_stream_infer("surround", drive(0))
        assert answers.get(timeout=90).get_output("grid")
        tokens.write_text("new")
        assert "closing this stream" in answers.get(timeout=90).message()
