// Times the pool kernel against the plain one, and the plan builder. Prints a Markdown table, and
// fails if the two kernels disagree.
#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <iostream>
#include <map>
#include <span>

#include "benchmarks/gpu_timer.h"
#include "benchmarks/plain_pool.h"
#include "benchmarks/workload.h"
#include "kernels/cpu/convert.h"
#include "kernels/cuda/error.h"
#include "kernels/cuda/planar.h"
#include "kernels/cuda/pool.h"

namespace bevserve::bench {
namespace {

using gpu::DeviceBuffer;
using gpu::StreamContext;

constexpr std::array kPresets{"bevdet-r50", "bevdet-depth", "bevfusion", "bevdet-hires",
                              "occupancy"};

template <typename Container>
absl::StatusOr<DeviceBuffer> Upload(const Container& values, StreamContext context) {
  const auto bytes = std::as_bytes(std::span(values));
  BEV_ASSIGN_OR_RETURN(DeviceBuffer buffer,
                       DeviceBuffer::AllocateAsync(std::ssize(bytes), context));
  BEV_RETURN_IF_CUDA_ERROR(
      cudaMemcpyAsync(buffer.data(), bytes.data(), bytes.size(), cudaMemcpyDefault, context.stream),
      "uploading");
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(context.stream), "uploading");
  return buffer;
}

// The same points as our plan has, in the baseline's form.
struct Baseline {
  std::array<DeviceBuffer, 4> arrays;
  PlainPlan plan{};
  size_t points = 0;
};

absl::StatusOr<Baseline> MakeBaseline(const gpu::Plan& plan, StreamContext context) {
  BEV_ASSIGN_OR_RETURN(std::vector<PlanEntry> entries, plan.Entries(context.stream));
  std::array<std::vector<uint32_t>, 4> host;
  auto& [depth_index, feature_index, starts, cells] = host;
  for (const PlanEntry& entry : entries) {
    if (cells.empty() || cells.back() != entry.cell) {
      cells.push_back(entry.cell);
      starts.push_back(depth_index.size());
    }
    depth_index.push_back(entry.point);
    feature_index.push_back(plan.shape().RayOf(entry.point));
  }
  starts.push_back(entries.size());
  Baseline baseline{.points = entries.size()};
  for (size_t i = 0; i < host.size(); ++i) {
    BEV_ASSIGN_OR_RETURN(baseline.arrays[i], Upload(host[i], context));
  }
  const auto array = [&](size_t i) { return baseline.arrays[i].data<int32_t>(); };
  const Grid& grid = plan.grid();
  baseline.plan = {array(0),
                   array(1),
                   array(2),
                   array(3),
                   static_cast<int>(cells.size()),
                   grid.levels(),
                   grid.rows() * grid.columns()};
  return baseline;
}

// One preset in one dtype.
class Contest {
 public:
  struct Times {
    double plain = 0;
    double ours = 0;
  };

  Contest(const gpu::Plan& plan, const PlainPlan& plain, DType dtype, StreamContext context)
      : plan_(plan), plain_(plain), dtype_(dtype), context_(context) {}

  absl::Status Prepare() {
    const FrustumShape& shape = plan_.shape();
    BEV_ASSIGN_OR_RETURN(depth_, Upload(RandomValues(shape.points(), dtype_, 0, 1), context_));
    BEV_ASSIGN_OR_RETURN(
        features_,
        Upload(RandomValues(int64_t{shape.rays()} * kChannels, dtype_, -1, 1), context_));
    BEV_ASSIGN_OR_RETURN(grid_, DeviceBuffer::AllocateAsync(values() * SizeOf(dtype_), context_));
    BEV_ASSIGN_OR_RETURN(scratch_, DeviceBuffer::AllocateAsync(grid_.bytes(), context_));
    return absl::OkStatus();
  }

  absl::StatusOr<Times> Run(Layout layout, const GpuTimer& timer) const {
    const DepthView depth{depth_.data(), dtype_};
    const FeatureView features{features_.data(), dtype_, kChannels};
    const GridView grid{grid_.data(), dtype_, layout};
    cudaStream_t stream = context_.stream;
    Times times;
    BEV_ASSIGN_OR_RETURN(times.plain, timer.TimeReplay([&] {
      return PlainPoolAsync(plain_, depth, features, grid, stream);
    }));
    if (layout == Layout::kChannelsFirst) {
      // The baseline gets the better of strided writes and a transpose afterwards.
      BEV_ASSIGN_OR_RETURN(const double transposed, timer.TimeReplay([&] {
        const GridView last{scratch_.data(), dtype_, Layout::kChannelsLast};
        BEV_RETURN_IF_ERROR(PlainPoolAsync(plain_, depth, features, last, stream));
        return gpu::ToChannelsLastAsync(last.data, dtype_,
                                        {1, plain_.cells_per_level, plain_.levels * kChannels},
                                        grid.data, stream);
      }));
      times.plain = std::min(times.plain, transposed);
    }
    BEV_ASSIGN_OR_RETURN(const std::vector<float> expected, TakeGrid());
    BEV_ASSIGN_OR_RETURN(times.ours, timer.TimeReplay([&] {
      return gpu::PoolAsync(plan_, depth, features, grid, stream);
    }));
    BEV_ASSIGN_OR_RETURN(const std::vector<float> actual, TakeGrid());
    const float tolerance = dtype_ == DType::kFloat32 ? 1e-3F : 4e-3F;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!(std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i])))) {
        return absl::InternalError(
            absl::StrCat("value ", i, " is ", actual[i], ", not ", expected[i]));
      }
    }
    return times;
  }

 private:
  int64_t values() const { return plan_.grid().cells() * kChannels; }

  // Leaves NaN behind, so that the next kernel must write every value.
  absl::StatusOr<std::vector<float>> TakeGrid() const {
    std::string bytes(grid_.bytes(), '\0');
    BEV_RETURN_IF_CUDA_ERROR(
        cudaMemcpy(bytes.data(), grid_.data(), bytes.size(), cudaMemcpyDefault), "downloading");
    BEV_RETURN_IF_CUDA_ERROR(cudaMemsetAsync(grid_.data(), 0xFF, bytes.size(), context_.stream),
                             "poisoning");
    std::vector<float> grid(values());
    cpu::ToFloat(bytes.data(), dtype_, values(), grid.data());
    return grid;
  }

  const gpu::Plan& plan_;
  PlainPlan plain_;
  DType dtype_;
  StreamContext context_;
  DeviceBuffer depth_;
  DeviceBuffer features_;
  DeviceBuffer grid_;
  DeviceBuffer scratch_;
};

// The sum of the logarithms of the speed-ups in each column.
using LogRatios = std::map<std::pair<DType, Layout>, double>;

const char* Name(DType dtype) { return dtype == DType::kFloat32 ? "fp32" : "fp16"; }

absl::Status RunPreset(const char* preset, const std::filesystem::path& sample,
                       StreamContext context, const GpuTimer& timer, LogRatios& log_ratios) {
  BEV_ASSIGN_OR_RETURN(const Workload workload, LoadWorkload(preset, sample));
  BEV_ASSIGN_OR_RETURN(const Projection projection, MakeProjection(workload.view, workload.rig));
  BEV_ASSIGN_OR_RETURN(gpu::PlanBuilder builder, gpu::PlanBuilder::Create());
  BEV_ASSIGN_OR_RETURN(const double plan_time, timer.TimeEager([&] {
    return builder.Build(projection, context).status();
  }));
  BEV_ASSIGN_OR_RETURN(const gpu::Plan plan, builder.Build(projection, context));
  BEV_ASSIGN_OR_RETURN(const Baseline baseline, MakeBaseline(plan, context));
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    Contest contest(plan, baseline.plan, dtype, context);
    BEV_RETURN_IF_ERROR(contest.Prepare());
    std::cout << std::format("| {} | {} | {:.0f} | {} |", preset, baseline.points, plan_time,
                             Name(dtype));
    for (const Layout layout : {Layout::kChannelsLast, Layout::kChannelsFirst}) {
      BEV_ASSIGN_OR_RETURN(const Contest::Times times, contest.Run(layout, timer));
      std::cout << std::format(" {:.1f} | {:.1f} | {:.1f}x |", times.plain, times.ours,
                               times.plain / times.ours);
      log_ratios[{dtype, layout}] += std::log(times.plain / times.ours);
    }
    std::cout << '\n';
  }
  return absl::OkStatus();
}

absl::Status Run(const std::filesystem::path& sample) {
  BEV_ASSIGN_OR_RETURN(const gpu::MemoryPool pool, gpu::MakeMemoryPool(int64_t{2} << 30));
  BEV_ASSIGN_OR_RETURN(const gpu::Stream stream, gpu::MakeStream());
  const StreamContext context{stream.get(), pool.get()};
  BEV_ASSIGN_OR_RETURN(const GpuTimer timer, GpuTimer::Create(context));
  std::cout << "| preset | points | plan | dtype | plain, last | ours, last | gain "
               "| plain, first | ours, first | gain |\n|---|--:|--:|---|--:|--:|--:|--:|--:|--:|\n";
  LogRatios log_ratios;
  for (const char* preset : kPresets) {
    BEV_RETURN_IF_ERROR(RunPreset(preset, sample, context, timer, log_ratios));
  }
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const auto mean = [&](Layout layout) {
      return std::exp(log_ratios[{dtype, layout}] / kPresets.size());
    };
    std::cout << std::format("| geometric mean | | | {} | | | {:.1f}x | | | {:.1f}x |\n",
                             Name(dtype), mean(Layout::kChannelsLast),
                             mean(Layout::kChannelsFirst));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace bevserve::bench

int main(int argc, char** argv) { return bevserve::bench::Main(argc, argv, bevserve::bench::Run); }
