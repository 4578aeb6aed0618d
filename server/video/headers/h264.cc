#include <algorithm>
#include <array>
#include <map>

#include "kernels/status_macros.h"
#include "server/video/headers/header_reader.h"
#include "server/video/headers/shared_syntax.h"

namespace bevserve {
namespace h264 {
namespace {

constexpr int kLastSpsId = 31;
constexpr int kLastPpsId = 255;
constexpr int kMostDpbPictures = 16;
constexpr int kMacroblockSide = 16;

struct Sps {
  VideoFormat format;
  int frame_num_bits = 0;
  bool frame_num_may_skip = false;
};

// With 4:2:0 sampling, there are six of 4x4 and two of 8x8.
void SkipScalingLists(BitReader& bits) {
  for (int list = 0; list < 8; ++list) {
    if (!bits.Flag()) continue;
    int scale = 8;
    for (int i = 0; i < (list < 6 ? 16 : 64) && scale != 0; ++i) {
      const int code = bits.Golomb(256);
      scale = (scale + (code % 2 != 0 ? (code + 1) / 2 : -code / 2) + 256) % 256;
    }
  }
}

absl::Status ReadSampling(BitReader& bits, int profile) {
  constexpr std::array kHighProfiles{44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244};
  if (std::ranges::count(kHighProfiles, profile) == 0) return absl::OkStatus();
  const int chroma_format = bits.Golomb(3);
  if (chroma_format == 3) bits.Skip(1);
  const int luma_bits = 8 + bits.Golomb(6);
  BEV_RETURN_IF_ERROR(CheckSampling(chroma_format, luma_bits, 8 + bits.Golomb(6)));
  bits.Skip(1);
  if (bits.Flag()) SkipScalingLists(bits);
  return absl::OkStatus();
}

void SkipOrderCounts(BitReader& bits) {
  const int type = bits.Golomb(2);
  if (type == 0) bits.SkipGolombs(1);
  if (type != 1) return;
  bits.Skip(1);
  bits.SkipGolombs(2);
  bits.SkipGolombs(bits.Golomb(255));
}

// Returns whether they were there.
bool SkipHrdParameters(BitReader& bits) {
  if (!bits.Flag()) return false;
  const int buffers = bits.Golomb(31) + 1;
  bits.Skip(8);
  for (int i = 0; i < buffers; ++i) {
    bits.SkipGolombs(2);
    bits.Skip(1);
  }
  bits.Skip(20);
  return true;
}

// Some cameras cut the VUI short, and decoders then go by what it has.
absl::Status ReadVui(BitReader bits, VideoFormat& format) {
  BEV_RETURN_IF_ERROR(ReadColours(bits, format));
  if (bits.Flag()) bits.Skip(65);  // timing
  const bool has_nal_hrd = SkipHrdParameters(bits);
  if (SkipHrdParameters(bits) || has_nal_hrd) bits.Skip(1);
  bits.Skip(1);
  if (!bits.Flag()) return absl::OkStatus();  // bitstream_restriction_flag
  bits.Skip(1);
  bits.SkipGolombs(4);
  const int reordered = bits.Golomb(kMostDpbPictures);
  const int buffered = bits.Golomb(kMostDpbPictures);
  if (!bits.ok()) return absl::OkStatus();
  format.decoder.dpb_pictures = buffered + 1;
  return reordered > 0 ? ReordersPictures() : absl::OkStatus();
}

// From after its id.
absl::StatusOr<Sps> ReadSps(BitReader& bits, int profile) {
  Sps sps{.format = {.decoder = {VideoCodec::kH264, {}, kMostDpbPictures + 1}}};
  DecoderKind& decoder = sps.format.decoder;
  BEV_RETURN_IF_ERROR(ReadSampling(bits, profile));
  sps.frame_num_bits = 4 + bits.Golomb(12);
  SkipOrderCounts(bits);
  const int references = bits.Golomb(kMostDpbPictures);
  sps.frame_num_may_skip = bits.Flag();
  decoder.coded.width = kMacroblockSide * (bits.Golomb(kMostInSizeField) + 1);
  decoder.coded.height = kMacroblockSide * (bits.Golomb(kMostInSizeField) + 1);
  if (!bits.Flag()) return IsInterlaced();  // frame_mbs_only_flag
  bits.Skip(1);
  ReadWindow(bits, sps.format);
  BEV_RETURN_IF_ERROR(CheckWindow(sps.format));
  if (bits.Flag()) BEV_RETURN_IF_ERROR(ReadVui(bits, sps.format));
  decoder.dpb_pictures = std::max(decoder.dpb_pictures, references + 1);
  return sps;
}

class Reader final : public HeaderReader {
 public:
  absl::StatusOr<int> ReadParameterSet(const NalUnit& unit) override {
    BitReader bits(unit.payload);
    if (unit.kind == NalUnit::Kind::kPps) {
      const int id = bits.Golomb(kLastPpsId);
      const int sps_id = bits.Golomb(kLastSpsId);
      if (!bits.ok()) return DamagedHeader("PPS");
      sps_of_pps_[id] = sps_id;
      return id;
    }
    const int profile = bits.Bits(24) >> 16;
    const int id = bits.Golomb(kLastSpsId);
    const absl::StatusOr<Sps> sps = ReadSps(bits, profile);
    if (!bits.ok()) return DamagedHeader("SPS");
    sps_[id] = sps;
    return id;
  }

  absl::StatusOr<VideoFormat> ReadSlice(const NalUnit& unit) override {
    constexpr int kBSlice = 1;
    BitReader bits(unit.payload);
    bits.SkipGolombs(1);  // first_mb_in_slice
    const int type = bits.Golomb(9) % 5;
    const auto pps = sps_of_pps_.find(bits.Golomb(kLastPpsId));
    if (!bits.ok()) return DamagedHeader("slice header");
    if (pps == sps_of_pps_.end() || !sps_.contains(pps->second)) return NoParameterSets();
    absl::StatusOr<Sps>& sps = sps_[pps->second];
    // An SPS need not say that there will be any.
    if (sps.ok() && type == kBSlice) sps = ReordersPictures();
    BEV_RETURN_IF_ERROR(sps.status());
    const int frame_num = bits.Bits(sps->frame_num_bits);
    if (!bits.ok()) return DamagedHeader("slice header");
    if (!unit.starts_picture()) {
      if (frame_num != frame_num_) return DamagedHeader("slice header");
      return sps->format;
    }
    const bool may_be_any = unit.kind == NalUnit::Kind::kKeySlice || sps->frame_num_may_skip;
    if (frame_num != next_frame_num_ && !may_be_any) return LostReference();
    const bool is_reference = (unit.bytes[0] & 0x60) != 0;
    frame_num_ = frame_num;
    next_frame_num_ = (frame_num + (is_reference ? 1 : 0)) % (1 << sps->frame_num_bits);
    return sps->format;
  }

 private:
  std::map<int, absl::StatusOr<Sps>> sps_;  // an error counts only once a slice uses it
  std::map<int, int> sps_of_pps_;
  int frame_num_ = 0;  // it counts reference pictures
  int next_frame_num_ = 0;
};

}  // namespace
}  // namespace h264

std::unique_ptr<HeaderReader> MakeH264Reader() { return std::make_unique<h264::Reader>(); }

}  // namespace bevserve
