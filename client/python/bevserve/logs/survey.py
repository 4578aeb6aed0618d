"""What a recording holds, and what stands in the way of replaying it."""

from typing import Any

from bevserve.logs import clocks
from bevserve.logs.cameras import info_topic
from bevserve.logs.options import RecordingOptions
from bevserve.logs.recorded import RecordedLog
from bevserve.logs.recording import Recording


def _describe(recording: Recording, topic: str, name: str | None, reference: str) -> dict[str, Any]:
    described, timing = recording.topics[topic], clocks.timing_of(recording, topic)
    width, height = described.size or (None, None)
    first, last = recording.ends_of(topic)
    return {
        "camera": name,
        "topic": topic,
        "format": described.format,
        "width": width,
        "height": height,
        "frame": described.frame,
        "camera_info": info_topic(recording, topic),
        "images": timing.images,
        "first_stamp_ns": first.stamp,
        "last_stamp_ns": last.stamp,
        "rate_hz": timing.rate_hz,
        "gaps": timing.gaps,
        "clock_offset_s": clocks.offset_between(recording, topic, reference).nanoseconds / 1e9,
    }


def survey(recording: Recording, options: RecordingOptions) -> dict[str, Any]:
    """As JSON can hold it. Clock offsets are from the first topic, which is the first camera's."""
    log = RecordedLog(recording, options)
    sources, lacks = log.sources, log.faults
    if not sources and not recording.tf and not options.rig:
        lacks.append("it has no tf, so nothing says where its cameras are mounted")
    names = {source.topic: source.name for source in sources}
    topics = [*names, *sorted(recording.topics.keys() - names.keys())]
    return {
        "files": [file.name for file in recording.files],
        "topics": [_describe(recording, topic, names.get(topic), topics[0]) for topic in topics],
        "camera_info": sorted(recording.info_frames),
        "tf_frames": sorted({frame for tree in recording.tf.values() for frame in tree.frames}),
        "world_frame": log.world and log.world.frame,
        "frames": log.whole_frames,
        "notes": log.notes,
        "lacks": lacks,
    }
