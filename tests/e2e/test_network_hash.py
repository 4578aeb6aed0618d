"""A model's hash covers the files that hold an ONNX network's weights, as they were loaded."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.e2e.networks import CHANNELS, DEPTHS, GRID
from tests.e2e.scenes import random_tensors, ring_rig
from tests.e2e.test_network_loading import start
from tests.e2e.wire import Client, array_of, tensor_frame


def described(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, GRID)


def gain(value):
    return numpy_helper.from_array(np.full((CHANNELS, 1, 1), value, np.float32), "gain")


def times_gain(output):
    return helper.make_node("Mul", ["grid", "gain"], [output])


def in_initializer(value):
    return [times_gain("out")], [gain(value)]


def in_constant(value):
    return [helper.make_node("Constant", [], ["gain"], value=gain(value)), times_gain("out")], []


def in_subgraph(value):
    taken = helper.make_graph([times_gain("a")], "taken", [], [described("a")], [gain(value)])
    other = helper.make_graph([helper.make_node("Neg", ["grid"], ["b"])], "b", [], [described("b")])
    true = helper.make_tensor("true", onnx.TensorProto.BOOL, [], [True])
    return [helper.make_node("If", ["true"], ["out"], then_branch=taken, else_branch=other)], [true]


def write_head(folder, nodes, initializers, **external):
    graph = helper.make_graph(nodes, "head", [described("grid")], [described("out")], initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    folder.mkdir()
    onnx.save(model, folder / "head.onnx", size_threshold=0, convert_attribute=True, **external)
    return folder


def hash_of(folder):
    with start(folder, channels=CHANNELS, head={"path": "head.onnx", "outputs": ["y"]}) as server:
        return Client(server).models().models[0].hash


@pytest.mark.parametrize("weights", [in_initializer, in_constant, in_subgraph])
def test_external_weights_change_the_hash_and_their_folder_does_not(tmp_path, weights):
    a, moved, b = (
        write_head(tmp_path / name, *weights(value), save_as_external_data=True, location="w.data")
        for name, value in (("a", 1), ("moved", 1), ("b", 2))
    )
    assert (a / "head.onnx").read_bytes() == (b / "head.onnx").read_bytes()
    assert hash_of(a) == hash_of(moved) != hash_of(b)


@pytest.mark.parametrize("weights", [in_initializer, in_constant, in_subgraph])
def test_writing_over_external_weights_changes_no_answer(tmp_path, weights):
    old, new = (
        write_head(tmp_path / name, *weights(value), save_as_external_data=True, location="w.data")
        for name, value in (("old", 3), ("new", 5))
    )
    frame = tensor_frame(ring_rig(2), *random_tensors(2, CHANNELS, (DEPTHS, 4, 6)))
    with start(old, channels=CHANNELS, head={"path": "head.onnx", "outputs": ["y"]}) as server:
        for content in ((new / "w.data").read_bytes(), b""):
            (old / "w.data").write_bytes(content)
            (result,) = Client(server).batch("mine", [frame], ["grid", "y"])
            grid, answer = map(array_of, result.outputs)
            assert grid.any()
            np.testing.assert_array_equal(answer[0], 3 * grid)


def test_missing_external_weights_are_named(tmp_path):
    folder = write_head(
        tmp_path / "a", *in_initializer(1), save_as_external_data=True, location="w.data"
    )
    (folder / "w.data").unlink()
    with pytest.raises(RuntimeError, match=r'keeps weights in "w\.data", which must be copied'):
        hash_of(folder)


def test_a_network_in_one_file_keeps_its_released_hash(tmp_path):
    released = "dccdf71cc4f54fcf1cce8b008841147223d85b128d12340039d99accb37987b5"
    assert hash_of(write_head(tmp_path / "a", *in_initializer(2))) == released
