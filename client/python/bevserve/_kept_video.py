"""The video packets that later frames build on, by the rules of client/cpp/kept_video.h."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from bevserve.video import Packets, ParameterSets, VideoPacket

# A server holds no more undecoded than this.
MOST_PACKETS = 1000  # of one camera
MOST_BYTES = 64 << 20  # of all cameras


@dataclass
class _Camera:
    sets: ParameterSets = field(default_factory=ParameterSets)
    packets: deque[tuple[int, VideoPacket]] = field(default_factory=deque)  # with their frames
    key_frames: deque[int] = field(default_factory=deque)  # the frames of those that are
    size: int = 0  # bytes in the packets
    sent: int | None = None  # the last frame whose packets this call has had

    def forget_oldest_group(self) -> None:
        """Up to the next key frame, since the packets before that are of no use on their own."""
        while self.packets:
            _, packet = self.packets.popleft()
            self.size -= len(packet.data)
            if packet.is_key_frame:
                self.key_frames.popleft()
            if self.packets and self.packets[0][1].is_key_frame:
                return

    def unsent_before(self, frame: int) -> list[VideoPacket]:
        """Back to a key frame, or to what has been sent."""
        found = []
        for number, packet in reversed(self.packets):
            if self.sent is not None and number <= self.sent:
                break
            if number < frame:
                found.append(packet)
                if packet.is_key_frame:
                    return found[::-1]
        return [] if self.sent is None else found[::-1]


class KeptVideo:
    """Gives a frame the earlier packets that its pictures need, and that the server has not had.

    Those are of frames that were dropped or could not be sent, or that an earlier call answered.
    Frames are known by numbers that rise. Past the bounds it forgets the oldest packets, and a
    frame that needs those fails in the server.
    """

    def __init__(self) -> None:
        self._cameras: defaultdict[str, _Camera] = defaultdict(_Camera)

    def complete(self, packets: Packets) -> Packets:
        """Call it before add(). Decoding can start at any of the key frames that it returns."""
        return {
            name: tuple(map(self._cameras[name].sets.complete, own))
            for name, own in packets.items()
        }

    def add(self, frame: int, packets: Packets) -> None:
        for name, own in packets.items():
            camera = self._cameras[name]
            for packet in own:
                camera.packets.append((frame, packet))
                camera.size += len(packet.data)
                if packet.is_key_frame:
                    camera.key_frames.append(frame)
            while len(camera.packets) > MOST_PACKETS:
                camera.forget_oldest_group()
        while sum(camera.size for camera in self._cameras.values()) > MOST_BYTES:
            max(self._cameras.values(), key=lambda camera: camera.size).forget_oldest_group()

    def earlier(self, frame: int, packets: Packets) -> Packets:
        """What must go before a frame's own packets, for each camera that needs any."""
        found = {
            name: tuple(self._cameras[name].unsent_before(frame))
            for name, own in packets.items()
            if not any(packet.is_key_frame for packet in own)
        }
        return {name: earlier for name, earlier in found.items() if earlier}

    def take(self, frame: int, packets: Packets) -> Packets:
        """All that the frame is sent with."""
        earlier = self.earlier(frame, packets)
        for name in packets:
            self._cameras[name].sent = frame
        return {name: earlier.get(name, ()) + own for name, own in packets.items()}

    def release(self, frame: int, names: Iterable[str] = ()) -> None:
        """No frame before this one will be sent again, by these cameras or else by any."""
        for camera in (self._cameras[name] for name in names or self._cameras):
            # The first key frame may be the oldest packet, or come after some that have none.
            while camera.key_frames:
                place = int(camera.packets[0][1].is_key_frame)
                if place == len(camera.key_frames) or camera.key_frames[place] > frame:
                    break
                camera.forget_oldest_group()

    def start_call(self) -> None:
        for camera in self._cameras.values():
            camera.sent = None
