#include "kernels/detail/boxes/cpu.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/detail/boxes/candidate.h"
#include "kernels/detail/boxes/overlap.h"
#include "kernels/detail/cpu/convert.h"
#include "kernels/detail/cpu/scalar.h"

namespace bevserve::cpu {
namespace {

float Read(const TaskMaps::View& map, int64_t index) {
  return LoadAsFloat(map.data, map.dtype, index);
}

// Best first.
std::vector<Box> FindCandidates(const BoxDecoding& decoding, const BoxTask& task,
                                const TaskMaps& maps, BoxReport& report) {
  std::vector<float> logits(int64_t{task.classes} * decoding.cells());
  const TaskMaps::View& heatmap = maps[BoxMap::kHeatmap];
  ToFloat(heatmap.data, heatmap.dtype, std::ssize(logits), logits.data());
  const float least_heat = LeastHeat(decoding);
  std::vector<uint64_t> keys;
  keys.reserve(logits.size());
  for (int i = 0; i < std::ssize(logits); ++i) {
    if (!std::isfinite(logits[i])) report.non_finite = 1;
    if (logits[i] >= least_heat) keys.push_back(CandidateKey::Of(logits[i], i));
  }
  const int64_t best = std::min<int64_t>(std::ssize(keys), decoding.max_num);
  std::ranges::partial_sort(keys, keys.begin() + best, std::greater());

  std::vector<Box> candidates;
  for (int64_t i = 0; i < best; ++i) {
    const Box box = DecodeBox(decoding, task, maps, CandidateKey::IndexIn(keys[i]), Read);
    if (!IsFinite(box)) report.non_finite = 1;
    if (PassesFilters(decoding, box) && std::ssize(candidates) < MostForNms(decoding, task))
      candidates.push_back(box);
  }
  return candidates;
}

}  // namespace

BoxReport DecodeBoxes(const BoxDecoding& decoding, const BoxMaps& maps, Box* boxes) {
  BoxReport report;
  for (int t = 0; t < decoding.task_count; ++t) {
    const BoxTask& task = decoding.tasks[t];
    std::vector<BoxFootprint> kept;
    for (const Box& box : FindCandidates(decoding, task, maps[t], report)) {
      if (std::ssize(kept) == decoding.post_max_size) break;
      const BoxFootprint footprint = FootprintOf(decoding, box);
      if (std::ranges::any_of(kept, [&](const BoxFootprint& better) {
            return Suppresses(task, better, footprint);
          }))
        continue;
      kept.push_back(footprint);
      if (IsReported(decoding, task, box)) boxes[report.count++] = AsReported(decoding, box);
    }
  }
  std::fill(boxes + report.count, boxes + decoding.most_boxes(), Box{});
  return report;
}

int64_t BoxScratchBytes(const BoxDecoding& decoding) {
  const int64_t classes = std::ranges::max(decoding.tasks, {}, &BoxTask::classes).classes;
  constexpr int64_t kForEachLogit = sizeof(float) + sizeof(uint64_t);
  constexpr int64_t kForEachCandidate = sizeof(Box) + sizeof(BoxFootprint);
  return kForEachLogit * classes * decoding.cells() + kForEachCandidate * BoxLimits::kCandidates;
}

}  // namespace bevserve::cpu
