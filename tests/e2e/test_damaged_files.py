"""Image files that decode to the wrong picture, or that ask for far more work than their size."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.e2e.scenes import pixel_frame
from tests.e2e.wire import INVALID_ARGUMENT, encode, grid_of, image, warnings_in

SIZE = 640, 400
END = b"\xff\xd9"


def photo(seed, **options):
    noise = np.random.default_rng(seed).integers(0, 256, (100, 160, 3), np.uint8)
    return encode(Image.fromarray(noise).resize(SIZE, Image.BICUBIC), "JPEG", **options)


def infer(client, file, encoding="JPEG", size=SIZE):
    return client.infer("pixels", pixel_frame(image("c", encoding, file), *size))


@pytest.mark.parametrize("options", [{}, {"progressive": True}], ids=["baseline", "progressive"])
def test_a_repeated_packet_or_a_splice_fails_the_frame(client, options):
    first, second = photo(1, **options), photo(2, **options)
    assert warnings_in(infer(client, first)) == []
    for at in range(len(first) // 4, len(first) - 4000, 1999):
        for file in (first[:at] + first[at - 1400 :], first[:at] + second[at - 3000 :]):
            assert infer(client, file).status.code == INVALID_ARGUMENT, at


@pytest.mark.parametrize("padding", [bytes(300), b"\xff" * 300, b"\x12\x34"])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_padding_is_no_damage(client, options, padding):
    file = photo(1, **options)
    padded = file[:-2] + padding + END
    if "restart_marker_rows" in options:
        start = file.rindex(b"\xff\xda")
        scan = padded[start:]
        for marker in (bytes([0xFF, 0xD0 + i]) for i in range(8)):
            scan = scan.replace(marker, padding[:3] + marker)
        padded = file[:start] + scan
    result = infer(client, padded)
    assert warnings_in(result) == []
    np.testing.assert_allclose(grid_of(result), grid_of(infer(client, file)), atol=0.02)


@pytest.mark.parametrize("padding", [b"", b"\0", bytes(5000), b"\xff" * 300], ids=len)
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"optimize": True}])
def test_whole_data_needs_no_end_marker(client, options, padding):
    file = photo(1, **options)
    result = infer(client, file[:-2] + padding)
    assert warnings_in(result) == []
    np.testing.assert_allclose(grid_of(result), grid_of(infer(client, file)), atol=0.02)


@pytest.mark.parametrize("lost", [40, 3000, 30000])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_zeros_do_not_stand_in_for_lost_data(client, options, lost):
    status = infer(client, photo(1, **options)[:-lost] + bytes(200_000)).status
    assert (status.code, "JPEG cannot be decoded" in status.message) == (INVALID_ARGUMENT, True)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def empty_jpeg(size, scans, arithmetic):
    """A progressive grey file of one level. Each scan after the first covers every coefficient."""
    blocks = (size[0] // 8) * (size[1] // 8)
    file = b"\xff\xd8" + segment(0xDB, b"\0" + b"\1" * 64)
    header = struct.pack(">BHH", 8, size[1], size[0]) + b"\1\1\x11\0"
    file += segment(0xCA if arithmetic else 0xC2, header)
    for table in () if arithmetic else (b"\0", b"\x10"):  # one code of one bit, for nothing
        file += segment(0xC4, table + b"\1" + bytes(16))
    data = b"" if arithmetic else bytes(blocks // 8)
    bands = [(0, 0)] + [(1, 63)] * (scans - 1)
    return file + b"".join(segment(0xDA, bytes([1, 1, 0, *band, 0])) + data for band in bands) + END


@pytest.mark.parametrize("arithmetic", [False, True])
def test_scans_that_repeat_are_refused(client, arithmetic):
    assert infer(client, empty_jpeg(SIZE, 4, arithmetic)).status.code == 0
    status = infer(client, empty_jpeg(SIZE, 100, arithmetic)).status
    assert (status.code, "more than 8 times" in status.message) == (INVALID_ARGUMENT, True)


def test_a_tiny_arithmetic_file_may_not_be_a_huge_image(client):
    size = 16000, 10000
    status = infer(client, empty_jpeg(size, 100, arithmetic=True), size=size).status
    assert (status.code, "arithmetic-coded" in status.message) == (INVALID_ARGUMENT, True)


def test_a_png_may_not_inflate_far_beyond_its_rows(client):
    def png(data):
        chunks = [(b"IHDR", struct.pack(">IIBBBBB", 64, 40, 8, 0, 0, 0, 0))]
        chunks += [(b"IDAT", zlib.compress(data)), (b"IEND", b"")]
        return b"\x89PNG\r\n\x1a\n" + b"".join(
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
            for kind, body in chunks
        )

    assert infer(client, png(bytes(65 * 40 + 100)), "PNG", (64, 40)).status.code == 0
    status = infer(client, png(bytes(100 << 20)), "PNG", (64, 40)).status
    assert (status.code, "far more data" in status.message) == (INVALID_ARGUMENT, True)
