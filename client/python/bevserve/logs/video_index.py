"""The pictures of a video stream in the order of decoding: their parts, stamps and losses."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median_low
from typing import Any, NamedTuple

from bevserve.logs.timeline import Timeline
from bevserve.logs.video_headers import COUNTED_CODECS, Header

_SAMPLE = 1000  # the period is the median of so many intervals, from the start
_USUAL_SHARE = 0.9  # of the pictures have the same number of slices, if the encoder fixes that
_LEAST_MODULUS = 16  # of the counts in the pictures' headers
_LONGEST_RUN = 64  # far more than the 16 pictures by which the standards let a stream reorder


class CodedPicture(NamedTuple):
    stamp: int
    log_time: int
    parts: list[Any]  # where its messages are; empty if it is incomplete
    slices: int
    is_idr: bool
    order: int | None
    frame_num: int | None
    follows_loss: bool  # something that it, or a later picture, may build on is lost
    is_shown: bool = True  # False if it is there only for others to build on
    is_timed: bool = True  # False if a picture beside it is lost, so that its stamp is unknown


class VideoIndex:
    """Add each message or picture, then finish(), and then read pictures() any number of times.

    A recorder may stamp pictures as it sends them, so that the stamps rise in the order of
    decoding. If the stream has B-frames, each picture then gets the stamp of its place in the order
    of display.
    """

    def __init__(self, codec: str, gaps_may_be_losses: bool) -> None:
        self.codec, self._gaps_may_be_losses = codec, gaps_may_be_losses
        self._rows = Timeline()  # under "", by number
        self._count = 0
        self._open: CodedPicture | None = None  # more of its slices may follow
        self._before_next: list[Any] = []  # messages with no slice, such as parameter sets
        self._slices_share_stamps = False  # as far as has been seen
        self._slice_counts: Counter[int] = Counter()
        self._most_slices = {False: 0, True: 0}  # by whether the picture is an IDR
        self._order_step = 0
        # The pictures that are shown before the one that precedes them, by whether their stamps
        # say so.
        self._reordered: Counter[bool] = Counter()
        self.has_b_frames = False  # whether any of those is not just the effect of a lost IDR
        self._period = 0
        self._unsure_stamp: int | None = None

    def add_message(self, stamp: int, log_time: int, header: Header, part: Any) -> None:
        """It may hold only some of a picture's slices, or only parameter sets."""
        last = self._open
        if header.units and not header.slices:
            self._before_next.append(part)
            return
        parts, self._before_next = [*self._before_next, part], []
        if last and not header.starts_picture:
            self._slices_share_stamps |= stamp == last.stamp
            if stamp == last.stamp or (header.slices and not self._slices_share_stamps):
                last.parts.extend(parts if last.parts else [])
                self._open = last._replace(slices=last.slices + header.slices)
                return
        # Without its first slice, a picture cannot be decoded.
        self._start(stamp, log_time, parts if header.starts_picture else [], header, True)

    def add_picture(self, stamp: int, header: Header, is_shown: bool, is_damaged: bool) -> None:
        """For a file, whose packets are pictures, and are read again in the same order."""
        self._start(stamp, stamp, [] if is_damaged else [None], header, is_shown)

    def _start(
        self, stamp: int, log_time: int, parts: list[Any], header: Header, is_shown: bool
    ) -> None:
        last = self._open
        self._close()
        facts = header.slices, header.is_idr, header.order, header.frame_num, header.follows_loss
        self._open = CodedPicture(stamp, log_time, parts, *facts, is_shown)
        if last and last.order is not None and header.order is not None and not header.is_idr:
            self._order_step = math.gcd(self._order_step, header.order - last.order)
            if header.order < last.order:
                self._reordered[stamp < last.stamp] += 1
                self.has_b_frames |= not header.follows_loss

    def _close(self) -> None:
        if self._open:
            self._rows.add("", self._count, tuple(self._open))  # which pickles faster
            self._slice_counts[self._open.slices] += 1
            is_idr = self._open.is_idr
            self._most_slices[is_idr] = max(self._most_slices[is_idr], self._open.slices)
            self._count, self._open = self._count + 1, None

    def finish(self, may_end_early: bool = False) -> None:
        """`may_end_early` says that the last picture may lack its end."""
        self._unsure_stamp = self._open.stamp if may_end_early and self._open else None
        self._close()
        stamps = sorted({picture.stamp for picture in islice(self._as_added(), _SAMPLE)})
        self._period = median_low([b - a for a, b in pairwise(stamps)] or [0])

    @property
    def _stamps_are_reordered(self) -> bool:
        return self._reordered[True] > self._reordered[False]

    def may_be_damaged(self, last: CodedPicture | None, picture: CodedPicture) -> bool:
        """Whether it takes a decoder to tell. For a stream without B-frames."""
        if not picture.parts or picture.follows_loss or picture.stamp == self._unsure_stamp:
            return True
        if self.codec == "h264":
            return picture.slices < self._most_slices[picture.is_idr]
        if picture.is_idr or last is None or last.order is None or picture.order is None:
            return False
        return picture.order - last.order != self._order_step

    def _as_added(self) -> Iterator[CodedPicture]:
        return (CodedPicture(*row) for _, row in self._rows.each(""))

    def _lacks_slices(self, picture: CodedPicture) -> bool:
        """FFmpeg finds this for itself in H.264, but not in H.265."""
        ((usual, count),) = self._slice_counts.most_common(1)
        is_fixed = self.codec == "hevc" and count >= _USUAL_SHARE * self._count
        # A key frame may have more slices than the others, since it is larger.
        return is_fixed and picture.slices < usual

    def _missing_between(self, last: CodedPicture, picture: CodedPicture) -> int:
        """How many pictures their stamps say there were, beyond what their headers say."""
        steps = 1
        if self._stamps_are_reordered and picture.order is not None and last.order is not None:
            steps = (picture.order - last.order) // self._order_step
        return round((picture.stamp - last.stamp) / self._period) - steps

    def _gap_hides_loss(self, last: CodedPicture, picture: CodedPicture, since_idr: int) -> bool:
        """A gap is harmless if the camera dropped pictures before they reached the encoder.

        The headers would show any other, unless their counts wrapped round within the gap, or
        started again at a lost IDR and came back to where they were.
        """
        if not self._gaps_may_be_losses or not self._period or picture.is_idr:
            return False
        if self.codec not in COUNTED_CODECS:
            return self._missing_between(last, picture) > 0
        fewest = min(since_idr, picture.frame_num or since_idr, _LEAST_MODULUS)
        return self._missing_between(last, picture) >= fewest

    def _with_losses(self) -> Iterator[CodedPicture]:
        last, since_idr = None, 0
        for picture in self._as_added():
            since_idr = 0 if picture.is_idr else since_idr + 1
            if last and self._gap_hides_loss(last, picture, since_idr):
                picture = picture._replace(follows_loss=True)
            if self._lacks_slices(picture):
                picture = picture._replace(parts=[])
            yield (last := picture)

    def _runs(self) -> Iterator[list[CodedPicture]]:
        """Each is a picture, and those that are decoded after it but shown before it."""
        run: list[CodedPicture] = []
        for picture in self._with_losses():
            latest = run[0].order if 0 < len(run) < _LONGEST_RUN else None
            if picture.is_idr or picture.order is None or latest is None or picture.order > latest:
                yield from filter(None, [run])
                run = []
            run.append(picture)
        yield from filter(None, [run])

    def _runs_and_holes(self) -> Iterator[tuple[list[CodedPicture], bool]]:
        """With each run, whether its picture order counts skip a picture."""
        step, last = self._order_step, None
        for run in self._runs():
            orders = [picture.order for picture in run if picture.order is not None]
            if not orders:
                yield run, False
                continue
            before = min(orders) - step if last is None or run[0].is_idr else last
            last = orders[0]
            is_counted = self.codec in COUNTED_CODECS and step > 0
            yield run, is_counted and last - before != step * len(run)

    def first_loss(self) -> int | None:
        """The number of the first picture that may follow a lost one. The last run may be cut."""
        number = 0
        for run, has_hole in self._runs_and_holes():
            is_last = number + len(run) == self._count
            if (has_hole and number and not is_last) or any(p.follows_loss for p in run):
                return number
            number += len(run)
        return None

    def pictures(self) -> Iterator[CodedPicture]:
        if self._stamps_are_reordered or not self._reordered:
            yield from self._with_losses()
            return
        for run, has_hole in self._runs_and_holes():
            shown = sorted(range(len(run)), key=lambda index: run[index].order or 0)
            stamps = {index: run[place].stamp for place, index in enumerate(shown)}
            is_timed = not has_hole and not any(picture.follows_loss for picture in run[1:])
            for index, picture in enumerate(run):
                yield picture._replace(stamp=stamps[index], is_timed=is_timed)
