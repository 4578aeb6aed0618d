// Times both pool kernels and their plans against the plain kernel. Prints a line of JSON for each
// shape and dtype, and fails if the kernels disagree.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "benchmarks/gpu_timer.h"
#include "benchmarks/plain_pool.h"
#include "benchmarks/pool_shapes.h"
#include "benchmarks/workload.h"
#include "kernels/cuda/error.h"
#include "kernels/cuda/pool.h"
#include "kernels/cuda/strip_plan.h"
#include "kernels/detail/cpu/convert.h"
#include "kernels/detail/planar/cuda.h"

namespace bevserve::bench {
namespace {

using gpu::DeviceBuffer;
using gpu::StreamContext;
using Json = nlohmann::ordered_json;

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

absl::Status TransposeAsync(const void* planes, DType dtype, PlanarShape shape, void* out,
                            cudaStream_t stream) {
  return gpu::ExtractAsync({planes, dtype, StridesOf(shape, Layout::kChannelsFirst)}, shape,
                           Layout::kChannelsLast, out, stream);
}

struct Strips {
  gpu::StripPlanner planner;
  gpu::StripPlan plan;
};

// One shape in one dtype.
class Contest {
 public:
  Contest(const PoolShape& shape, const gpu::Plan& plan, const PlainPlan& plain, DType dtype,
          StreamContext context)
      : projection_(shape.projection),
        channels_(shape.channels),
        plan_(plan),
        plain_(plain),
        dtype_(dtype),
        context_(context) {}

  absl::Status Prepare() {
    const FrustumShape& shape = plan_.shape();
    BEV_ASSIGN_OR_RETURN(depth_, Upload(RandomValues(shape.points(), dtype_, 0, 1), context_));
    BEV_ASSIGN_OR_RETURN(
        features_,
        Upload(RandomValues(int64_t{shape.rays()} * channels_, dtype_, -1, 1), context_));
    BEV_ASSIGN_OR_RETURN(grid_, DeviceBuffer::AllocateAsync(values() * SizeOf(dtype_), context_));
    BEV_ASSIGN_OR_RETURN(scratch_, DeviceBuffer::AllocateAsync(grid_.bytes(), context_));
    return absl::OkStatus();
  }

  // A copy that moves as many bytes as pooling must.
  absl::Status TimeCopy(const GpuTimer& timer, Json& row) const {
    cudaStream_t stream = context_.stream;
    const int64_t bytes = depth_.bytes() + features_.bytes() + grid_.bytes();
    row["bytes"] = bytes;
    BEV_ASSIGN_OR_RETURN(const DeviceBuffer spare,
                         DeviceBuffer::AllocateAsync(2 * bytes, context_));
    BEV_ASSIGN_OR_RETURN(row["copy"], timer.TimeReplay([&] {
      const int64_t half = spare.bytes() / 4;
      return gpu::ToStatus(
          cudaMemcpyAsync(spare.data(), spare.data() + 2 * half, half, cudaMemcpyDefault, stream),
          "copying");
    }));
    return absl::OkStatus();
  }

  absl::Status TimePools(Layout layout, const GpuTimer& timer, std::optional<Strips>& strips,
                         Json& times) const {
    const DepthView depth{depth_.data(), dtype_};
    const FeatureView features{features_.data(), dtype_, channels_};
    const GridView grid{grid_.data(), dtype_, layout};
    cudaStream_t stream = context_.stream;
    BEV_ASSIGN_OR_RETURN(double plain, timer.TimeReplay([&] {
      return PlainPoolAsync(plain_, depth, features, grid, stream);
    }));
    if (layout == Layout::kChannelsFirst) {
      // The baseline gets the better of strided writes and a transpose afterwards.
      BEV_ASSIGN_OR_RETURN(const double transposed, timer.TimeReplay([&] {
        const GridView last{scratch_.data(), dtype_, Layout::kChannelsLast};
        BEV_RETURN_IF_ERROR(PlainPoolAsync(plain_, depth, features, last, stream));
        return TransposeAsync(last.data, dtype_,
                              {1, plain_.cells_per_level, plain_.levels * channels_}, grid.data,
                              stream);
      }));
      plain = std::min(plain, transposed);
    }
    BEV_ASSIGN_OR_RETURN(const std::vector<float> expected, TakeGrid());
    times["plain"] = plain;
    const auto time = [&](const char* name, const GpuTimer::Enqueue& work) -> absl::Status {
      BEV_ASSIGN_OR_RETURN(times[name], timer.TimeReplay(work));
      // The plain kernel has no shares: it does a bilinear splat's work, but gives another grid.
      if (plan_.grid().splat == Splat::kBilinear) return absl::OkStatus();
      return Within(absl::StrCat(name, ": "), CheckGrid(expected));
    };
    BEV_RETURN_IF_ERROR(
        time("gather", [&] { return gpu::PoolAsync(plan_, depth, features, grid, stream); }));
    if (!strips) return absl::OkStatus();

    const auto dense = EncodedView::Dense(plan_.shape(), depth, features);
    times["fixed_rig"] = FixedRigKernel(dense);
    BEV_ASSIGN_OR_RETURN(
        const DeviceBuffer scratch,
        DeviceBuffer::AllocateAsync(gpu::ScratchBytes(strips->plan, dense), context_));
    const auto pool_strips = [&] {
      return gpu::PoolAsync(strips->plan, dense, grid, scratch.data(), stream);
    };
    const auto plan_and_pool = [&] {
      BEV_RETURN_IF_ERROR(strips->planner.BuildAsync(strips->plan, stream));
      return pool_strips();
    };
    BEV_RETURN_IF_ERROR(time("strips_with_plan", plan_and_pool));
    return time("strips", pool_strips);
  }

  // The weights are drawn evenly from [0, 1), so this leaves out 47% of them.
  absl::Status TimeThreshold(const GpuTimer& timer, Json& row) const {
    BEV_ASSIGN_OR_RETURN(row["gather_with_threshold"], timer.TimeReplay([&] {
      return gpu::PoolAsync(plan_, {depth_.data(), dtype_, 0.47F},
                            {features_.data(), dtype_, channels_},
                            {grid_.data(), dtype_, Layout::kChannelsLast}, context_.stream);
    }));
    return absl::OkStatus();
  }

  // Starts from what an encoder gives: depth logits, and features with channels first.
  absl::Status TimePoolsFromLogits(const GpuTimer& timer, const gpu::StripPlan& strips,
                                   Json& times) const {
    const FrustumShape& shape = plan_.shape();
    const DepthView depth{depth_.data(), dtype_};
    const FeatureView features{features_.data(), dtype_, channels_};
    const GridView grid{grid_.data(), dtype_, Layout::kChannelsLast};
    cudaStream_t stream = context_.stream;
    auto raw = EncodedView::Dense(shape, depth, features, Layout::kChannelsFirst);
    raw.depth_is_logits = true;
    times["fixed_rig"] = FixedRigKernel(raw);
    BEV_ASSIGN_OR_RETURN(const DeviceBuffer scratch,
                         DeviceBuffer::AllocateAsync(gpu::ScratchBytes(strips, raw), context_));
    BEV_ASSIGN_OR_RETURN(const DeviceBuffer weights,
                         gpu::AllocateArrayAsync<float>(shape.points(), context_));
    BEV_ASSIGN_OR_RETURN(times["gather"], timer.TimeReplay([&] {
      BEV_RETURN_IF_ERROR(gpu::SoftmaxAsync(depth.data, dtype_,
                                            {shape.cameras, shape.depths, shape.pixels()},
                                            weights.data<float>(), stream));
      BEV_RETURN_IF_ERROR(TransposeAsync(features.data, dtype_,
                                         {shape.cameras, channels_, shape.pixels()}, scratch.data(),
                                         stream));
      return gpu::PoolAsync(plan_, {weights.data(), DType::kFloat32},
                            {scratch.data(), dtype_, channels_}, grid, stream);
    }));
    BEV_ASSIGN_OR_RETURN(const std::vector<float> from_logits, TakeGrid());
    BEV_ASSIGN_OR_RETURN(times["strips"], timer.TimeReplay([&] {
      return gpu::PoolAsync(strips, raw, grid, scratch.data(), stream);
    }));
    return Within("strips from logits: ", CheckGrid(from_logits));
  }

 private:
  const char* FixedRigKernel(const EncodedView& inputs) const {
    return gpu::StripsPoolFaster(projection_, inputs) ? "strips" : "gather";
  }

  absl::Status CheckGrid(const std::vector<float>& expected) const {
    BEV_ASSIGN_OR_RETURN(const std::vector<float> actual, TakeGrid());
    const float tolerance = dtype_ == DType::kFloat32 ? 1e-3F : 4e-3F;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!(std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i])))) {
        return absl::InternalError(
            absl::StrCat("value ", i, " is ", actual[i], ", not ", expected[i]));
      }
    }
    return absl::OkStatus();
  }

  int64_t values() const { return plan_.grid().cells() * channels_; }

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

  const Projection& projection_;
  int channels_;
  const gpu::Plan& plan_;
  PlainPlan plain_;
  DType dtype_;
  StreamContext context_;
  DeviceBuffer depth_;
  DeviceBuffer features_;
  DeviceBuffer grid_;
  DeviceBuffer scratch_;
};

absl::Status RunShape(const PoolShape& shape, StreamContext context, const GpuTimer& timer) {
  const Projection& projection = shape.projection;
  BEV_ASSIGN_OR_RETURN(gpu::PlanBuilder builder, gpu::PlanBuilder::Create());
  BEV_ASSIGN_OR_RETURN(const gpu::Plan plan, builder.Build(projection, context));
  BEV_ASSIGN_OR_RETURN(const Baseline baseline, MakeBaseline(plan, context));
  Json row{{"shape", shape.name}, {"points", baseline.points}, {"channels", shape.channels}};
  BEV_ASSIGN_OR_RETURN(row["gather_plan"], timer.TimeEager([&] {
    return builder.BuildAsync(projection, context).status();
  }));
  std::optional<Strips> strips;
  if (gpu::CanPoolStrips(projection, shape.channels)) {
    BEV_ASSIGN_OR_RETURN(gpu::StripPlanner planner, gpu::StripPlanner::Create());
    BEV_ASSIGN_OR_RETURN(gpu::StripPlan room, gpu::StripPlan::AllocateAsync(projection, context));
    planner.Stage(projection);
    strips = {std::move(planner), std::move(room)};
  }
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    row["dtype"] = dtype == DType::kFloat32 ? "fp32" : "fp16";
    Contest contest(shape, plan, baseline.plan, dtype, context);
    BEV_RETURN_IF_ERROR(contest.Prepare());
    BEV_RETURN_IF_ERROR(contest.TimeCopy(timer, row));
    BEV_RETURN_IF_ERROR(contest.TimeThreshold(timer, row));
    for (const auto& [name, layout] :
         {std::pair{"last", Layout::kChannelsLast}, {"first", Layout::kChannelsFirst}}) {
      BEV_RETURN_IF_ERROR(
          Within(shape.name + ": ", contest.TimePools(layout, timer, strips, row[name])));
    }
    if (strips)
      BEV_RETURN_IF_ERROR(contest.TimePoolsFromLogits(timer, strips->plan, row["logits"]));
    std::cout << row.dump() << '\n';
  }
  return absl::OkStatus();
}

absl::Status Run(const std::filesystem::path& samples) {
  BEV_ASSIGN_OR_RETURN(const std::vector<PoolShape> shapes, LoadPoolShapes(samples));
  BEV_ASSIGN_OR_RETURN(const gpu::MemoryPool pool, gpu::MakeMemoryPool(int64_t{2} << 30));
  BEV_ASSIGN_OR_RETURN(const gpu::Stream stream, gpu::MakeStream());
  const StreamContext context{stream.get(), pool.get()};
  BEV_ASSIGN_OR_RETURN(const GpuTimer timer, GpuTimer::Create(context));
  for (const PoolShape& shape : shapes) BEV_RETURN_IF_ERROR(RunShape(shape, context, timer));
  return absl::OkStatus();
}

}  // namespace
}  // namespace bevserve::bench

int main(int argc, char** argv) { return bevserve::bench::Main(argc, argv, bevserve::bench::Run); }
