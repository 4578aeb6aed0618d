#pragma once

#include <cstdint>
#include <string_view>

namespace bevserve {

// Reads a NAL unit's payload, without its emulation prevention bytes. Past the end, or after a
// value that is out of range, it gives zeros and ok() is false. So a parser need only ask at its
// end.
class BitReader {
 public:
  explicit BitReader(std::string_view payload) : rest_(payload) {}

  bool ok() const { return ok_; }

  bool Flag() {
    if (bits_left_ == 0) NextByte();
    --bits_left_;
    return ok_ && (byte_ >> bits_left_ & 1) != 0;
  }

  // u(n), for at most 31 bits.
  int Bits(int count) {
    int value = 0;
    for (int i = 0; i < count; ++i) value = 2 * value + (Flag() ? 1 : 0);
    return value;
  }

  void Skip(int bits) {
    for (int i = 0; i < bits; ++i) Flag();
  }

  // ue(v): an unsigned Exp-Golomb code.
  int Golomb(int most) {
    const int64_t value = ReadGolomb();
    ok_ &= value <= most;
    return ok_ ? static_cast<int>(value) : 0;
  }

  // Signed or unsigned ones.
  void SkipGolombs(int count) {
    for (int i = 0; i < count; ++i) ReadGolomb();
  }

 private:
  void NextByte() {
    if (zeros_ >= 2 && rest_.starts_with('\3')) {
      rest_.remove_prefix(1);
      zeros_ = 0;
    }
    bits_left_ = 8;
    ok_ &= !rest_.empty();
    if (!ok_) return;
    byte_ = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    zeros_ = byte_ == 0 ? zeros_ + 1 : 0;
  }

  int64_t ReadGolomb() {
    int length = 0;
    while (ok_ && !Flag()) ok_ &= ++length < 32;
    return ok_ ? (int64_t{1} << length) - 1 + Bits(length) : 0;
  }

  std::string_view rest_;
  uint8_t byte_ = 0;
  int bits_left_ = 0;
  int zeros_ = 0;
  bool ok_ = true;
};

}  // namespace bevserve
