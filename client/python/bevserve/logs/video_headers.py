"""What the headers of H.264 and H.265 say of a picture: where it starts, and its place in order.

FFmpeg reads these too, but PyAV does not pass them on. Field names are those of the standards,
ITU-T H.264 and H.265, section 7.3.
"""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from bevserve._bits import Bits

COUNTED_CODECS = "h264", "hevc"  # as FFmpeg names those whose headers count their pictures
_START_CODE = re.compile(b"\0\0\1")
_SLICE_BYTES, _PARAMETER_BYTES = 32, 1024  # these hold all the fields that are read
_REMEMBERED_ORDERS = 128
_PROFILES_WITH_CHROMA_FORMAT = 44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244


@dataclass
class Header:
    """Of one message or packet, which may hold a whole picture, part of one, or none."""

    units: int = 0  # NAL units
    slices: int = 0
    starts_picture: bool = False
    is_idr: bool = False  # `order` then starts again
    order: int | None = None  # the picture order count, which rises in the order of display
    frame_num: int | None = None  # H.264 counts its reference pictures, modulo 16 or more
    follows_loss: bool = False  # whether either count shows that a reference is lost


class _Reader(ABC):
    """Takes a stream in Annex B, in the order of decoding. It follows the latest parameter sets."""

    def __init__(self) -> None:
        self._order_bits = 0  # 0 if slices have no picture order count, or before the first SPS
        self._last_order = 0
        self._recent_orders: deque[int] = deque(maxlen=_REMEMBERED_ORDERS)  # since the last IDR
        self._colour_plane_bits = 0

    def read(self, data: memoryview) -> Header:
        header = Header()
        for start in _START_CODE.finditer(data):
            header.units += 1
            with suppress(ValueError, IndexError):  # it is damaged, as the decoder will find
                self._read_unit(data[start.end() :], header)
        return header

    @abstractmethod
    def _read_unit(self, unit: memoryview, header: Header) -> None: ...

    @staticmethod
    def _count_slice(bits: Bits, header: Header) -> bool:
        """Returns whether it starts a picture, which in both standards its first bit says."""
        header.slices += 1
        is_first = bool(bits.take(1))
        header.starts_picture |= is_first and header.slices == 1
        return is_first

    def _read_order(self, low_bits: int, is_idr: bool, header: Header) -> None:
        """The count is the one with these low bits that is nearest to the last."""
        last, modulus = 0 if is_idr else self._last_order, 1 << self._order_bits
        self._last_order = last + (low_bits - last + modulus // 2) % modulus - modulus // 2
        if header.slices == 1:
            header.order = self._last_order

    def _look_for_lost_idr(self, starts_afresh: bool, header: Header) -> None:
        """The counts would start again without it, and name the earlier pictures as references."""
        if starts_afresh:
            self._recent_orders.clear()
        elif self._last_order in self._recent_orders:
            header.follows_loss = True
            self._recent_orders.clear()
        self._recent_orders.append(self._last_order)

    def _read_chroma_format(self, bits: Bits) -> int:
        chroma_format = bits.golomb()
        self._colour_plane_bits = 2 * bits.take(1) if chroma_format == 3 else 0
        return chroma_format


def _bits_of_count(bits: Bits) -> int:
    """From a field such as log2_max_frame_num_minus4."""
    if (count := bits.golomb() + 4) > 16:
        raise ValueError
    return count


def _skip_scaling_list(bits: Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            return


class _H264Reader(_Reader):
    def __init__(self) -> None:
        super().__init__()
        self._frame_num_bits = 0  # 0 before the first SPS
        self._has_fields = False
        self._last_reference: int | None = None  # its frame_num

    def _read_unit(self, unit: memoryview, header: Header) -> None:
        kind, is_reference = unit[0] & 31, bool(unit[0] >> 5)
        if kind == 7:
            self._read_sps(Bits(unit[1:_PARAMETER_BYTES]))
        elif kind in (1, 5):
            bits = Bits(unit[1:_SLICE_BYTES])
            if self._count_slice(bits, header) and self._frame_num_bits:
                self._read_slice(bits, kind == 5, is_reference, header)

    def _read_sps(self, bits: Bits) -> None:
        profile = bits.take(24) >> 16
        bits.golomb()  # seq_parameter_set_id
        if profile in _PROFILES_WITH_CHROMA_FORMAT:
            lists = 12 if self._read_chroma_format(bits) == 3 else 8
            bits.skip_golombs(2)  # the bit depths
            if bits.take(2) & 1:  # seq_scaling_matrix_present_flag
                for index in range(lists):
                    if bits.take(1):
                        _skip_scaling_list(bits, 16 if index < 6 else 64)
        self._frame_num_bits = _bits_of_count(bits)
        order_type = bits.golomb()
        self._order_bits = _bits_of_count(bits) if order_type == 0 else 0
        if order_type == 1:
            bits.take(1)
            bits.skip_golombs(2)
            bits.skip_golombs(bits.golomb())
        bits.golomb()  # max_num_ref_frames
        bits.take(1)
        bits.skip_golombs(2)  # the size
        self._has_fields = not bits.take(1)

    def _read_slice(self, bits: Bits, is_idr: bool, is_reference: bool, header: Header) -> None:
        bits.skip_golombs(2)  # slice_type and pic_parameter_set_id
        bits.take(self._colour_plane_bits)
        header.frame_num = number = bits.take(self._frame_num_bits)
        header.is_idr |= is_idr
        is_field = self._has_fields and bits.take(1)
        modulus = 1 << self._frame_num_bits
        if self._last_reference is not None and not is_idr:
            step = (number - self._last_reference) % modulus
            # The two fields of a frame share its number.
            header.follows_loss |= step != 1 and not (is_field and step == 0)
        self._last_reference = number if is_reference else (number - 1) % modulus
        if is_field:
            bits.take(1)
        if is_idr:
            bits.golomb()  # idr_pic_id
        if self._order_bits:
            self._read_order(bits.take(self._order_bits), is_idr, header)
            self._look_for_lost_idr(is_idr or bool(is_field), header)


class _H265Reader(_Reader):
    """FFmpeg itself leaves out a picture whose reference is lost, so that is not looked for."""

    def __init__(self) -> None:
        super().__init__()
        self._extra_bits = self._output_flag_bits = 0

    def _read_unit(self, unit: memoryview, header: Header) -> None:
        kind = unit[0] >> 1 & 63
        if unit[0] & 1 or unit[1] >> 3:  # not of the base layer
            return
        if kind == 33:
            self._read_sps(Bits(unit[2:_PARAMETER_BYTES]))
        elif kind == 34:
            bits = Bits(unit[2:_SLICE_BYTES])
            bits.skip_golombs(2)  # its id, and its SPS's
            self._output_flag_bits, self._extra_bits = bits.take(2) & 1, bits.take(3)
        elif kind < 32:
            bits = Bits(unit[2:_SLICE_BYTES])
            if self._count_slice(bits, header) and self._order_bits:
                self._read_slice(bits, kind, header)

    def _read_sps(self, bits: Bits) -> None:
        sub_layers = bits.take(8) >> 1 & 7
        bits.take(96)  # the general profile, tier and level
        present = [bits.take(2) for _ in range(8 if sub_layers else 0)][:sub_layers]
        bits.take(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in present))
        bits.golomb()  # sps_seq_parameter_set_id
        self._read_chroma_format(bits)
        bits.skip_golombs(2)  # the size
        bits.skip_golombs(4 * bits.take(1))  # the conformance window
        bits.skip_golombs(2)  # the bit depths
        self._order_bits = _bits_of_count(bits)

    def _read_slice(self, bits: Bits, kind: int, header: Header) -> None:
        is_idr = kind in (19, 20)
        header.is_idr |= is_idr
        bits.take(int(kind >= 16))  # no_output_of_prior_pics_flag
        bits.golomb()  # slice_pic_parameter_set_id
        bits.take(self._extra_bits)
        bits.golomb()  # slice_type
        bits.take(self._output_flag_bits + self._colour_plane_bits)
        self._read_order(0 if is_idr else bits.take(self._order_bits), is_idr, header)
        self._look_for_lost_idr(kind >= 16, header)


def reader_for(codec: str) -> Callable[[memoryview], Header]:
    """Other codecs than these two have a whole picture in each packet."""
    if codec in COUNTED_CODECS:
        return (_H264Reader() if codec == "h264" else _H265Reader()).read
    return lambda _: Header(slices=1, starts_picture=True)
