// Allocates a strip plan, and reads one back as a list of points.
#include <algorithm>
#include <tuple>

#include "kernels/detail/cuda/download.h"
#include "kernels/detail/strips/layout.cuh"

namespace bevserve::gpu {
namespace {

void AddEntries(const StripPlan::Storage& storage, const std::vector<uint16_t>& labels,
                uint32_t tile, Crossing crossing, std::vector<PlanEntry>& entries) {
  const FrustumShape& shape = storage.indexer.shape;
  const StripIndexer::Pixel top = storage.indexer.TopPixelOf(crossing.strip);
  const Cell corner = storage.indexer.CornerOf(tile / Strips::kPatchTiles);
  const auto first = static_cast<int>(crossing.first_step * Strips::kRays);
  for (int i = first; i < first + static_cast<int>(crossing.steps * Strips::kRays); ++i) {
    const unsigned cell = labels[i] - crossing.first_label;
    if (cell >= Strips::kTileCells) continue;
    const int pixel = (top.row + i % Strips::kRays) * shape.width + top.column;
    entries.push_back(
        {IndexOf(storage.grid, storage.indexer.CellOf(corner, tile % Strips::kPatchTiles, cell)),
         shape.PointOf(top.camera * shape.pixels() + pixel, i / Strips::kRays % shape.depths)});
  }
}

StripPlan::Storage EmptyStorage(const Projection& projection) {
  return {{projection.shape, projection.grid}, projection.grid, projection.input, DeviceBuffer()};
}

}  // namespace

int64_t StripPlanBytes(const Projection& projection) {
  StripPlan::Storage storage = EmptyStorage(projection);
  return LayOutPlan(storage, nullptr);
}

StripPlan::StripPlan() = default;
StripPlan::StripPlan(StripPlan&&) noexcept = default;
StripPlan& StripPlan::operator=(StripPlan&&) noexcept = default;
StripPlan::~StripPlan() = default;

int64_t StripPlan::bytes() const { return storage_->memory.bytes(); }

absl::StatusOr<StripPlan> StripPlan::AllocateAsync(const Projection& projection,
                                                   StreamContext context) {
  if (projection.grid.splat != Splat::kNearest) return Invalid("strips take no bilinear splat");
  if (!FitsStrips(projection)) return Invalid("the frustum and the grid are too large for strips");
  StripPlan plan;
  plan.storage_ = std::make_unique<Storage>(EmptyStorage(projection));
  Storage& storage = *plan.storage_;
  BEV_ASSIGN_OR_RETURN(storage.memory,
                       DeviceBuffer::AllocateAsync(StripPlanBytes(projection), context));
  LayOutPlan(storage, storage.memory.data());
  return plan;
}

absl::StatusOr<std::vector<PlanEntry>> StripPlan::Entries(cudaStream_t stream) const {
  const StripIndexer& indexer = storage_->indexer;
  BEV_ASSIGN_OR_RETURN(const auto labels, Download(storage_->labels, indexer.points(), stream));
  BEV_ASSIGN_OR_RETURN(const auto tiles, Download(storage_->tiles, indexer.tiles(), stream));
  uint32_t count = 0;
  for (const TileSchedule& tile : tiles) count = std::max(count, tile.end);
  BEV_ASSIGN_OR_RETURN(const auto crossings, Download(storage_->crossings, count, stream));
  std::vector<PlanEntry> entries;
  for (uint32_t tile = 0; tile < tiles.size(); ++tile) {
    for (uint32_t i = tiles[tile].first; i < tiles[tile].end; ++i)
      AddEntries(*storage_, labels, tile, crossings[i], entries);
  }
  const auto key = [&](PlanEntry e) {
    return std::tuple(e.cell, indexer.shape.RayOf(e.point), e.point);
  };
  std::sort(entries.begin(), entries.end(),
            [&](PlanEntry a, PlanEntry b) { return key(a) < key(b); });
  return entries;
}

}  // namespace bevserve::gpu
