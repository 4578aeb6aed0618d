// Times the CPU pool against a scalar loop, and on more threads. Prints a Markdown table, and fails
// if the two disagree.
#include <format>
#include <iostream>

#include "benchmarks/workload.h"
#include "client/cli/bench/percentile.h"
#include "kernels/cpu/pool.h"
#include "kernels/status_macros.h"
#include "server/core/stages.h"

namespace bevserve::bench {
namespace {

struct Term {
  uint32_t cell;
  uint32_t point;
  uint32_t ray;
};

// The build turns the vectoriser off for this file.
void ScalarPool(const std::vector<Term>& terms, const float* __restrict depth,
                const float* __restrict features, std::vector<float>& grid) {
  std::ranges::fill(grid, 0);
  float* __restrict out = grid.data();
  for (const auto [cell, point, ray] : terms) {
    for (size_t c = 0; c < kChannels; ++c)
      out[size_t{cell} * kChannels + c] += depth[point] * features[size_t{ray} * kChannels + c];
  }
}

double MedianMilliseconds(absl::FunctionRef<void()> work) {
  std::vector<double> times(11);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    work();
    time = 1e3 * SecondsSince(start);
  }
  return cli::Percentile(times, 0.5);
}

absl::Status Run(const std::filesystem::path& sample) {
  std::cout << "| preset | threads | scalar ms | ours ms | gain |\n|---|--:|--:|--:|--:|\n";
  for (const char* preset : {"bevdet-r50", "bevfusion"}) {
    BEV_ASSIGN_OR_RETURN(const Workload workload, LoadWorkload(preset, sample));
    BEV_ASSIGN_OR_RETURN(const Projection projection, MakeProjection(workload.view, workload.rig));
    const FrustumShape& shape = projection.shape;
    cpu::ThreadPool one(1);
    const cpu::Plan plan(projection, one);
    std::vector<Term> terms;
    for (const auto [cell, point] : plan.Entries())
      terms.push_back({cell, point, shape.RayOf(point)});
    const std::string depth = RandomValues(shape.points(), DType::kFloat32, 0, 1);
    const std::string features =
        RandomValues(int64_t{shape.rays()} * kChannels, DType::kFloat32, -1, 1);
    std::vector<float> expected(projection.grid.cells() * kChannels);
    std::vector<float> grid(expected.size());
    const double scalar = MedianMilliseconds([&] {
      ScalarPool(terms, reinterpret_cast<const float*>(depth.data()),
                 reinterpret_cast<const float*>(features.data()), expected);
    });
    for (int count = 1; count <= cpu::AvailableCores(); count *= 2) {
      cpu::ThreadPool threads(count);
      const double ours = MedianMilliseconds([&] {
        cpu::Pool(plan, {depth.data()}, {features.data(), DType::kFloat32, kChannels},
                  {grid.data(), DType::kFloat32, Layout::kChannelsLast}, threads);
      });
      if (grid != expected) return absl::InternalError("the grids differ");
      std::cout << std::format("| {} | {} | {:.2f} | {:.2f} | {:.1f}x |\n", preset, count, scalar,
                               ours, scalar / ours);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace bevserve::bench

int main(int argc, char** argv) { return bevserve::bench::Main(argc, argv, bevserve::bench::Run); }
