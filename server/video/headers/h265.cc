#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "kernels/status_macros.h"
#include "server/video/headers/header_reader.h"
#include "server/video/headers/shared_syntax.h"

namespace bevserve {
namespace h265 {
namespace {

constexpr int kLastSpsId = 15;
constexpr int kLastPpsId = 63;
constexpr int kMostDpbPictures = 16;
constexpr int kMostOrderStep = 1 << 15;

// One picture of a short-term reference picture set.
struct Reference {
  int delta = 0;         // its picture order count, less the current picture's
  bool is_used = false;  // or else it is only kept for later pictures
};

// In the standard's order: the earlier pictures and then the later, each from the nearest.
using ReferenceSet = std::vector<Reference>;

struct Sps {
  VideoFormat format;
  int order_bits = 0;  // of slice_pic_order_cnt_lsb
  std::vector<ReferenceSet> reference_sets;
};

struct Pps {
  int sps_id = 0;
  int output_flag_bits = 0;
  int extra_header_bits = 0;
};

ReferenceSet PredictReferenceSet(BitReader& bits, ReferenceSet from) {
  const int sign = bits.Flag() ? -1 : 1;
  const int step = sign * (bits.Golomb(kMostOrderStep) + 1);
  from.emplace_back();  // the picture that it belongs to
  ReferenceSet set;
  for (const Reference& reference : from) {
    const bool is_used = bits.Flag();
    const int delta = reference.delta + step;
    if ((is_used || bits.Flag()) && delta != 0) set.push_back({delta, is_used});
  }
  std::ranges::sort(set, {}, [](Reference r) { return std::pair(r.delta > 0, std::abs(r.delta)); });
  return set;
}

// `earlier` has the SPS's sets before this one, which for a slice's own is all of them.
ReferenceSet ReadReferenceSet(BitReader& bits, const std::vector<ReferenceSet>& earlier,
                              bool is_in_slice) {
  if (!earlier.empty() && bits.Flag()) {
    const int last = static_cast<int>(earlier.size()) - 1;
    return PredictReferenceSet(bits, earlier[last - (is_in_slice ? bits.Golomb(last) : 0)]);
  }
  const int before = bits.Golomb(kMostDpbPictures);
  const int after = bits.Golomb(kMostDpbPictures);
  ReferenceSet set;
  for (const auto& [count, sign] : {std::pair(before, -1), std::pair(after, 1)}) {
    for (int i = 0, delta = 0; i < count; ++i) {
      delta += sign * (bits.Golomb(kMostOrderStep) + 1);
      set.push_back({delta, bits.Flag()});
    }
  }
  return set;
}

void SkipProfileAndLevel(BitReader& bits, int sub_layers) {
  bits.Skip(96);
  int optional_bits = 0;
  for (int i = 0; sub_layers > 0 && i < 8; ++i) {
    const int present = bits.Bits(2);
    if (i < sub_layers) optional_bits += 88 * (present >> 1) + 8 * (present & 1);
  }
  bits.Skip(optional_bits);
}

void SkipScalingLists(BitReader& bits) {
  for (int size = 0; size < 4; ++size) {
    const int coefficients = std::min(64, 16 << 2 * size) + (size > 1 ? 1 : 0);
    for (int list = 0; list < (size == 3 ? 2 : 6); ++list)
      bits.SkipGolombs(bits.Flag() ? coefficients : 1);
  }
}

// From the block sizes through PCM.
void SkipCodingTools(BitReader& bits) {
  bits.SkipGolombs(6);
  const bool has_scaling_lists = bits.Flag();
  if (has_scaling_lists && bits.Flag()) SkipScalingLists(bits);
  bits.Skip(2);
  if (!bits.Flag()) return;
  bits.Skip(8);
  bits.SkipGolombs(2);
  bits.Skip(1);
}

// From after its id.
absl::StatusOr<Sps> ReadSps(BitReader& bits, int sub_layers) {
  Sps sps{.format = {.decoder = {VideoCodec::kH265}}};
  DecoderKind& decoder = sps.format.decoder;
  const int chroma_format = bits.Golomb(3);
  if (chroma_format == 3) bits.Skip(1);
  decoder.coded.width = bits.Golomb(kMostInSizeField);
  decoder.coded.height = bits.Golomb(kMostInSizeField);
  ReadWindow(bits, sps.format);
  const int luma_bits = 8 + bits.Golomb(8);
  BEV_RETURN_IF_ERROR(CheckSampling(chroma_format, luma_bits, 8 + bits.Golomb(8)));
  BEV_RETURN_IF_ERROR(CheckWindow(sps.format));
  sps.order_bits = 4 + bits.Golomb(12);
  if (bits.Flag()) bits.SkipGolombs(3 * sub_layers);  // only the highest sub-layer's count
  decoder.dpb_pictures = bits.Golomb(kMostDpbPictures - 1) + 1;
  if (bits.Golomb(kMostDpbPictures) > 0) return ReordersPictures();  // sps_max_num_reorder_pics
  bits.SkipGolombs(1);
  SkipCodingTools(bits);
  for (int sets = bits.Golomb(64); sets > 0; --sets)
    sps.reference_sets.push_back(ReadReferenceSet(bits, sps.reference_sets, /*is_in_slice=*/false));
  if (bits.Flag()) bits.Skip(bits.Golomb(32) * (sps.order_bits + 1));  // long-term pictures
  bits.Skip(2);
  if (!bits.Flag()) return sps;  // vui_parameters_present_flag
  BEV_RETURN_IF_ERROR(ReadColours(bits, sps.format));
  bits.Skip(1);
  if (bits.Flag()) return IsInterlaced();  // field_seq_flag
  return sps;
}

// From after slice_pic_order_cnt_lsb.
absl::StatusOr<ReferenceSet> ReadReferencesOfSlice(BitReader& bits, const Sps& sps) {
  const std::vector<ReferenceSet>& sets = sps.reference_sets;
  if (!bits.Flag()) return ReadReferenceSet(bits, sets, /*is_in_slice=*/true);
  const size_t index =
      sets.empty() ? 0 : bits.Bits(static_cast<int>(std::bit_width(sets.size() - 1)));
  if (index >= sets.size()) return DamagedHeader("slice header");
  return sets[index];
}

class Reader final : public HeaderReader {
 public:
  absl::StatusOr<int> ReadParameterSet(const NalUnit& unit) override {
    BitReader bits(unit.payload);
    if (unit.kind == NalUnit::Kind::kPps) {
      const int id = bits.Golomb(kLastPpsId);
      const Pps pps{bits.Golomb(kLastSpsId), bits.Bits(2) & 1, bits.Bits(3)};
      if (!bits.ok()) return DamagedHeader("PPS");
      pps_[id] = pps;
      return id;
    }
    const int vps_id = bits.Bits(4);
    if (unit.kind == NalUnit::Kind::kVps) return vps_id;
    const int sub_layers = bits.Bits(4) >> 1;
    SkipProfileAndLevel(bits, sub_layers);
    const int id = bits.Golomb(kLastSpsId);
    const absl::StatusOr<Sps> sps = ReadSps(bits, sub_layers);
    if (!bits.ok()) return DamagedHeader("SPS");
    sps_[id] = sps;
    return id;
  }

  absl::StatusOr<VideoFormat> ReadSlice(const NalUnit& unit) override {
    const bool is_key = unit.kind == NalUnit::Kind::kKeySlice;
    BitReader bits(unit.payload);
    bits.Skip(is_key ? 2 : 1);
    const auto found = pps_.find(bits.Golomb(kLastPpsId));
    if (!bits.ok()) return DamagedHeader("slice header");
    if (found == pps_.end() || !sps_.contains(found->second.sps_id)) return NoParameterSets();
    const Pps& pps = found->second;
    const absl::StatusOr<Sps>& sps = sps_[pps.sps_id];
    BEV_RETURN_IF_ERROR(sps.status());
    if (!unit.starts_picture()) return sps->format;

    bits.Skip(pps.extra_header_bits);
    bits.SkipGolombs(1);  // slice_type
    bits.Skip(pps.output_flag_bits);
    const bool is_idr = unit.type == 19 || unit.type == 20;
    const int order_lsb = is_idr ? 0 : bits.Bits(sps->order_bits);
    ReferenceSet references;
    if (!is_key) {
      BEV_ASSIGN_OR_RETURN(references, ReadReferencesOfSlice(bits, *sps));
    }
    if (!bits.ok()) return DamagedHeader("slice header");
    if (is_key) {
      orders_ = {order_lsb};
    } else {
      BEV_RETURN_IF_ERROR(Advance(order_lsb, 1 << sps->order_bits, references));
    }
    return sps->format;
  }

 private:
  absl::Status Advance(int order_lsb, int modulus, const ReferenceSet& references) {
    const int64_t step = (order_lsb - orders_.back()) & (modulus - 1);
    // With no reordering, the count goes back only at an IDR picture, which must have been lost.
    if (step == 0 || step > modulus / 2) return LostReference();
    const int64_t order = orders_.back() + step;
    std::vector<int64_t> kept;
    for (const Reference& reference : references) {
      if (std::ranges::count(orders_, order + reference.delta) > 0) {
        kept.push_back(order + reference.delta);
      } else if (reference.is_used) {
        return LostReference();
      }
    }
    kept.push_back(order);
    orders_ = std::move(kept);
    return absl::OkStatus();
  }

  std::map<int, absl::StatusOr<Sps>> sps_;  // an error counts only once a slice uses it
  std::map<int, Pps> pps_;
  // The picture order counts of the short-term references that a decoder has, the latest last.
  std::vector<int64_t> orders_{0};
};

}  // namespace
}  // namespace h265

std::unique_ptr<HeaderReader> MakeH265Reader() { return std::make_unique<h265::Reader>(); }

}  // namespace bevserve
