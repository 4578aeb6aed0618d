"""Reads the fields of a NAL unit of H.264 or H.265."""


class Bits:
    """Raises ValueError at the end."""

    def __init__(self, unit: bytes | memoryview) -> None:
        data = bytes(unit).replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        taken = self._value >> self._left
        self._value &= (1 << self._left) - 1
        return taken

    def golomb(self) -> int:
        """An unsigned Exp-Golomb code. It also passes over a signed one."""
        return self.take(2 * (self._left - self._value.bit_length()) + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()
