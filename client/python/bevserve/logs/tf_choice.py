"""Decides which of a bag's tf topics are the vehicle's own. A bag may hold other robots' too."""

from collections.abc import Iterable, Mapping, Sequence

from bevserve.errors import InputError
from bevserve.logs.cameras import CHOOSE, Source
from bevserve.logs.options import NO_WORLD, RecordingOptions
from bevserve.logs.recording import Recording
from bevserve.logs.transforms import Edge, Transforms

_GIVE_TF = "name the vehicle's own topics with --tf TOPIC"


def is_in_namespace_of(topic: str, tf_topic: str) -> bool:
    """/robot2/front/image is in that of /robot2/tf, and everything is in that of /tf."""
    namespace, _, name = f"/{tf_topic.lstrip('/')}".rpartition("/")
    return name == "tf" and f"/{topic.lstrip('/')}".startswith(f"{namespace}/")


def _differ(one: Edge, other: Edge) -> bool:
    return one.constant is None or one.constant != other.constant


def _contradicts(tree: Transforms, other: Transforms) -> bool:
    return any(_differ(tree.edges[c], other.edges[c]) for c in tree.edges.keys() & other.edges)


def _links_above(
    frames: Iterable[str], trees: Mapping[str, Transforms], top: str | None = None
) -> dict[str, list[str]]:
    """The topics that place each of these frames and each one above them, short of `top`."""
    found: dict[str, list[str]] = {}
    waiting = list(frames)
    while waiting:
        if (child := waiting.pop()) not in found and child != top:
            found[child] = [topic for topic, tree in trees.items() if child in tree.edges]
            waiting += (p for topic in found[child] for p in trees[topic].edges[child].parents)
    return found


def _check_agreement(links: Mapping[str, list[str]], trees: Mapping[str, Transforms]) -> None:
    for child, topics in links.items():
        for other in topics[1:]:
            if _differ(trees[topics[0]].edges[child], trees[other].edges[child]):
                raise InputError(
                    f"both {topics[0]!r} and {other!r} place {child!r}, as two vehicles' would; "
                    f"{_GIVE_TF}, and if it has two vehicles' cameras, {CHOOSE}"
                )


def choose_tf(
    recording: Recording, sources: Sequence[Source], options: RecordingOptions
) -> list[str]:
    """Sets the recording's `transforms`, and returns the topics that it leaves out.

    The vehicle's own topic is that of the innermost namespace which holds all its cameras. A topic
    that contradicts it is another vehicle's.
    """
    trees, left_out = dict(recording.tf), []
    around = [t for t in trees if all(is_in_namespace_of(s.topic, t) for s in sources)]
    own = None if options.tf else max(around, key=len, default=None)
    if own:
        left_out = [t for t in trees if t != own and _contradicts(trees[t], trees[own])]
        trees = {topic: tree for topic, tree in trees.items() if topic not in left_out}
    for topic in () if options.cameras else set(left_out) - set(around):
        for source in sources:
            if is_in_namespace_of(source.topic, topic):
                raise InputError(
                    f"{source.topic!r} looks like a camera of another vehicle, whose tf is "
                    f"{topic!r}; {CHOOSE}"
                )
    ego = options.ego_frame
    _check_agreement(_links_above((source.frame for source in sources), trees, ego), trees)
    if options.world_frame != NO_WORLD and not options.odometry:
        motion = _links_above([ego], trees, options.world_frame)
        _check_agreement(motion, trees)
        for child, topics in motion.items() if own and not options.world_frame else ():
            if topics and not set(topics) & set(around):
                raise InputError(
                    f"only {topics[0]!r} places {child!r}, and it may be another vehicle's; "
                    f"{_GIVE_TF}, once for each"
                )
    edges = {child: edge for tree in trees.values() for child, edge in tree.edges.items()}
    recording.transforms = Transforms(options.tolerance_ns, edges)
    return left_out
