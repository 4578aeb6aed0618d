#include "kernels/detail/packing/job.h"

#include <algorithm>

#include "kernels/detail/packing/format.h"

namespace bevserve {
namespace {

// A GPU writes host memory fastest in whole cache lines.
constexpr int64_t kLineBytes = 128;

}  // namespace

PackedFormat::PackedFormat(const PackingJob& job)
    : cells(int64_t{job.grid.levels()} * job.packing.window.rows * job.packing.window.columns),
      cell_bytes(job.channels * (job.packing.int8 ? 1 : SizeOf(job.dtype))),
      trailer_offset((cells * cell_bytes + kLineBytes - 1) / kLineBytes * kLineBytes),
      scales(job.packing.int8 ? int64_t{job.grid.levels()} * job.channels : 0),
      occupancy_words(job.packing.sparse ? (cells + kCellsPerWord - 1) / kCellsPerWord : 0) {}

int64_t PackedBufferBytes(const PackingJob& job) {
  const PackedFormat format(job);
  return format.trailer_offset + format.trailer_words() * int64_t{sizeof(uint32_t)};
}

Packed ReadPacked(const PackingJob& job, const std::byte* buffer) {
  const PackedFormat format(job);
  const Trailer trailer(format, reinterpret_cast<const uint32_t*>(buffer + format.trailer_offset));
  Packed packed{
      .packing = job.packing,
      .bytes = (job.packing.sparse ? *trailer.occupied_cells : format.cells) * format.cell_bytes,
      .scales = std::vector<float>(format.scales)};
  std::transform(trailer.scales, trailer.scales + format.scales, packed.scales.begin(),
                 BitCast<float, uint32_t>);
  if (job.packing.sparse) {
    packed.occupied.assign(reinterpret_cast<const char*>(trailer.occupancy),
                           (format.cells + 7) / 8);
  }
  return packed;
}

}  // namespace bevserve
