"""Finds the fixed frame in which a recording has the vehicle's motion."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bevserve._arrays import Matrix
from bevserve.errors import InputError, unknown
from bevserve.logs.options import NO_WORLD, RecordingOptions
from bevserve.logs.recording import Recording
from bevserve.logs.tf_choice import is_in_namespace_of
from bevserve.logs.transforms import Moment, Transforms

# REP 105's names for fixed frames, and a few others. They tell a parked vehicle's odometry from a
# link such as that to base_footprint, since neither changes.
_FIXED_FRAME = re.compile(r"(.*[/_])?(odom|map|world|earth|utm|enu)([/_].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class World:
    frame: str
    motion: Transforms  # from `anchor` to `frame`
    anchor: str  # a frame on the vehicle
    mounts: Transforms  # from `ego` to `anchor`
    ego: str

    def ego_to_world(self, moment: Moment) -> Matrix:
        pose = self.motion.lookup(self.anchor, self.frame, moment)
        if self.anchor == self.ego:
            return pose
        return np.asarray(pose @ self.mounts.lookup(self.ego, self.anchor, moment))


def _root_in_tf(tf: Transforms, ego: str, moment: Moment) -> str | None:
    """None unless the vehicle's motion lies between the ego frame and its root."""
    if ego not in tf.edges:
        return None
    *below, root = tf.ancestry(ego, moment)
    moves = any(tf.edges[child].constant is None for child in below)
    return root if moves or _FIXED_FRAME.fullmatch(root) else None


def _is_on_vehicle(tf: Transforms, frame: str, ego: str, moment: Moment) -> bool:
    if frame == ego or not {frame, ego} <= tf.frames:
        return frame == ego
    return tf.ancestry(frame, moment)[-1] == tf.ancestry(ego, moment)[-1]


def _from_odometry(
    recording: Recording, options: RecordingOptions, moment: Moment, other_tf: Sequence[str]
) -> World | None:
    tf, ego, trees = recording.transforms, options.ego_frame, recording.read_odometry()
    if options.odometry and options.odometry not in trees:
        raise unknown("topic in --odometry", options.odometry, trees)
    others = [t for t in trees if any(is_in_namespace_of(t, other) for other in other_tf)]
    worlds = [
        (topic, World(parent, trees[topic], child, tf, ego))
        for topic in ([options.odometry] if options.odometry else sorted(trees.keys() - others))
        for child, edge in trees[topic].edges.items()
        if _is_on_vehicle(tf, child, ego, moment)
        for parent in sorted(edge.parents)
        if options.world_frame in (None, parent)
    ]
    if len(worlds) > 1:
        found = " and ".join(f"{topic!r} in {world.frame!r}" for topic, world in worlds)
        raise InputError(f"the vehicle's motion is on {found}; choose with --odometry TOPIC")
    if options.odometry and not worlds:
        raise InputError(
            f"--odometry: {options.odometry!r} does not place {ego!r} or a frame that tf joins to "
            "it; name the vehicle's frame with --ego-frame, and leave out --world-frame"
        )
    return worlds[0][1] if worlds else None


def find_world(
    recording: Recording, options: RecordingOptions, moment: Moment, other_tf: Sequence[str]
) -> World | None:
    """From tf, or else from Odometry messages. `other_tf` are other vehicles' tf topics."""
    tf, ego, named = recording.transforms, options.ego_frame, options.world_frame
    if named == NO_WORLD:
        return None
    in_tf = named if named in tf.frames else None if named else _root_in_tf(tf, ego, moment)
    if in_tf and not options.odometry:
        return World(in_tf, tf, ego, tf, ego)
    world = _from_odometry(recording, options, moment, other_tf)
    if named and not world:
        raise InputError(f"--world-frame: {unknown('tf frame', named, sorted(tf.frames))}")
    return world


def unused_motion(recording: Recording, options: RecordingOptions, moment: Moment) -> str | None:
    """Where no world was found: a frame that moves, and that nothing joins to the vehicle."""
    tf = recording.transforms
    for tree in tf, *recording.read_odometry().values():
        for child, edge in tree.edges.items():
            if edge.moves and not _is_on_vehicle(tf, child, options.ego_frame, moment):
                return child
    return None
