#include "kernels/detail/packing/cpu.h"

#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>
#include <cstring>
#include <span>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/packing/cuda.h"
#include "kernels/detail/packing/window_reader.h"
#include "tests/support/gpu.h"
#include "tests/support/scenes.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

using testing::ElementsAre;

constexpr char kPoison = '\xA5';
constexpr int64_t kGuardBytes = 256;

struct Result {
  std::string values;
  std::vector<float> scales;
  std::string occupied;

  bool operator==(const Result&) const = default;
};

// `buffer` started as poison, and has a guard after the job's bytes.
Result Read(const PackingJob& job, const std::byte* buffer) {
  const auto* text = reinterpret_cast<const char*>(buffer);
  EXPECT_EQ(std::string(text + PackedBufferBytes(job), kGuardBytes),
            std::string(kGuardBytes, kPoison));
  const Packed packed = ReadPacked(job, buffer);
  return {std::string(text, packed.bytes), packed.scales, packed.occupied};
}

Result PackOnCpu(const PackingJob& job, const std::string& dense) {
  static cpu::ThreadPool threads(3);
  std::vector<std::byte> buffer(PackedBufferBytes(job) + kGuardBytes, std::byte{0xA5});
  cpu::Pack(job, dense.data(), buffer.data(), threads);
  return Read(job, buffer.data());
}

// Plain cudaMalloc gives compute-sanitizer each array's exact bounds.
gpu::Owned<void*, cudaFree> Upload(const std::string& bytes, cudaStream_t stream) {
  if (bytes.empty()) return nullptr;
  void* memory = nullptr;
  MustCuda(cudaMalloc(&memory, bytes.size()));
  gpu::Owned<void*, cudaFree> owner(memory);
  MustCuda(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream));
  return owner;
}

// With `capture`, a graph is replayed twice, so that the second run finds the first one's scratch.
Result PackOnGpu(const PackingJob& job, const std::string& dense, bool capture = false) {
  const gpu::Stream stream = Must(gpu::MakeStream());
  const auto grid = Upload(dense, stream.get());
  const auto scratch = Upload(std::string(gpu::PackScratchBytes(job), kPoison), stream.get());
  const gpu::PinnedBuffer buffer = Must(gpu::MakePinned(PackedBufferBytes(job) + kGuardBytes));
  std::memset(buffer.get(), kPoison, PackedBufferBytes(job) + kGuardBytes);

  if (capture) MustCuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  Must(gpu::PackAsync(job, grid.get(), scratch.get(), buffer.get(), stream.get()));
  if (capture) {
    cudaGraph_t graph = nullptr;
    MustCuda(cudaStreamEndCapture(stream.get(), &graph));
    const gpu::Owned<cudaGraph_t, cudaGraphDestroy> graph_owner(graph);
    cudaGraphExec_t replay = nullptr;
    MustCuda(cudaGraphInstantiate(&replay, graph));
    const gpu::Owned<cudaGraphExec_t, cudaGraphExecDestroy> replay_owner(replay);
    for (int run = 0; run < 2; ++run) MustCuda(cudaGraphLaunch(replay, stream.get()));
  }
  MustCuda(cudaStreamSynchronize(stream.get()));
  return Read(job, buffer.get());
}

Grid GridOf(int levels, int rows, int columns) {
  return {.x = {.cells = columns}, .y = {.cells = rows}, .z = {.cells = levels}};
}

int64_t DenseIndex(const PackingJob& job, int64_t channel, int row, int column) {
  const int64_t position = int64_t{row} * job.grid.columns() + column;
  return job.layout == Layout::kChannelsLast
             ? position * job.grid.levels() * job.channels + channel
             : channel * job.grid.rows() * job.grid.columns() + position;
}

// About `share` of the cells have values. Some of those have just one, which may be an odd one.
std::string DrawGrid(Random& random, const PackingJob& job, double share) {
  const std::array odd{NAN, INFINITY, -INFINITY, -0.0F, FLT_TRUE_MIN, 1e-37F, -300.0F};
  std::vector<float> values(job.grid.cells() * job.channels);
  for (int cell = 0; cell < job.grid.cells(); ++cell) {
    if (random.Real(0, 1) >= share) continue;
    const int row = cell / job.grid.columns();
    const auto at = [&](int c) -> float& {
      return values[DenseIndex(job, row / job.grid.rows() * job.channels + c, row % job.grid.rows(),
                               cell % job.grid.columns())];
    };
    if (random.Int(0, 9) == 0) {
      at(random.Int(0, job.channels - 1)) = odd[random.Int(0, odd.size() - 1)];
      continue;
    }
    for (int c = 0; c < job.channels; ++c) at(c) = static_cast<float>(random.Real(-9, 9 + c));
  }
  return Values(values, job.dtype).bytes;
}

// Every form that packing takes, of one window.
std::vector<PackingJob> EachForm(const Grid& grid, GridWindow window, int channels) {
  std::vector<PackingJob> jobs;
  for (const auto& [sparse, layout] : {std::pair{false, Layout::kChannelsFirst},
                                       {false, Layout::kChannelsLast},
                                       {true, Layout::kChannelsLast}}) {
    for (const auto& [int8, dtype] :
         {std::pair{false, DType::kFloat16}, {false, DType::kFloat32}, {true, DType::kFloat32}}) {
      jobs.push_back({{window, sparse, int8, layout}, grid, channels, dtype, layout});
    }
  }
  return jobs;
}

std::string Describe(const PackingJob& job) {
  const auto& [window, sparse, int8, layout] = job.packing;
  return absl::StrCat(job.grid.levels(), " x ", window.rows, " x ", window.columns, " x ",
                      job.channels, job.dtype == DType::kFloat32 ? " fp32" : " fp16",
                      job.layout == Layout::kChannelsLast ? " last" : " first",
                      sparse ? " sparse" : "", int8 ? " int8" : "");
}

// Calls visit(job, dense) for small grids of awkward sizes, from empty to full.
template <typename Visit>
void ForRandomGrids(Visit visit) {
  Random random(1);
  for (const int channels : {1, 3, 4, 17, 80}) {
    for (const double share : {0.0, 0.4, 1.0}) {
      const Grid grid = GridOf(random.Int(1, 3), random.Int(1, 30), random.Int(1, 30));
      GridWindow window{random.Int(0, grid.rows() / 2), random.Int(0, grid.columns() / 2)};
      window.rows = random.Int(1, grid.rows() - window.first_row);
      window.columns = random.Int(1, grid.columns() - window.first_column);
      for (const PackingJob& job : EachForm(grid, window, channels)) {
        SCOPED_TRACE(Describe(job));
        visit(job, DrawGrid(random, job, share));
      }
    }
  }
}

// What tensor.proto says of a packed grid, value by value.
class Definition {
 public:
  Definition(const PackingJob& job, const std::string& dense)
      : job_(job),
        dense_(dense),
        floats_(Widen(dense, job.dtype)),
        positions_(job.packing.window.rows * job.packing.window.columns),
        channels_(job.grid.levels() * job.channels) {}

  Result Pack() && {
    for (int channel = 0; job_.packing.int8 && channel < channels_; ++channel) AddScale(channel);
    if (job_.packing.sparse) {
      for (int cell = 0; cell < positions_ * job_.grid.levels(); ++cell) AddCell(cell);
      return result_;
    }
    for (int i = 0; i < positions_ * channels_; ++i) {
      job_.layout == Layout::kChannelsLast ? AddValue(i % channels_, i / channels_)
                                           : AddValue(i / positions_, i % positions_);
    }
    return result_;
  }

 private:
  int64_t Index(int channel, int position) const {
    const GridWindow& window = job_.packing.window;
    return DenseIndex(job_, channel, window.first_row + position / window.columns,
                      window.first_column + position % window.columns);
  }

  void AddScale(int channel) {
    float scale = FLT_MIN;
    for (int position = 0; position < positions_; ++position) {
      const float value = floats_[Index(channel, position)];
      if (std::isfinite(value)) scale = std::max(scale, std::abs(value) / 127);
    }
    result_.scales.push_back(scale);
  }

  void AddValue(int channel, int position) {
    const int64_t index = Index(channel, position);
    if (!job_.packing.int8) {
      result_.values.append(dense_, index * SizeOf(job_.dtype), SizeOf(job_.dtype));
      return;
    }
    const float steps = std::nearbyint(floats_[index] / result_.scales[channel]);
    result_.values += static_cast<char>(
        static_cast<int>(std::isnan(steps) ? 0 : std::clamp(steps, -127.0F, 127.0F)));
  }

  void AddCell(int cell) {
    const int first = cell / positions_ * job_.channels;
    if (cell % 8 == 0) result_.occupied += '\0';
    const auto values = std::span(floats_).subspan(Index(first, cell % positions_), job_.channels);
    if (std::ranges::all_of(values, [](float v) { return v == 0 && !std::signbit(v); })) return;
    result_.occupied.back() |= static_cast<char>(1 << cell % 8);
    for (int c = 0; c < job_.channels; ++c) AddValue(first + c, cell % positions_);
  }

  const PackingJob& job_;
  const std::string& dense_;
  std::vector<float> floats_;
  int positions_;
  int channels_;
  Result result_;
};

class PackingTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      SKIP_WITHOUT_GPU();
    }
  }
  static Result Pack(const PackingJob& job, const std::string& dense) {
    return GetParam() == "cuda" ? PackOnGpu(job, dense) : PackOnCpu(job, dense);
  }
};
INSTANTIATE_FOR_CPU_AND_CUDA(PackingTest);

TEST_P(PackingTest, ASparseInt8GridHasKnownBytes) {
  const PackingJob job{
      {{0, 1, 1, 6}, true, true}, GridOf(1, 1, 7), 2, DType::kFloat32, Layout::kChannelsLast};
  const Values dense({999, 999, 254, 0, 0, 0, 5, NAN, -0.0F, 0, -7, -INFINITY, 0, 0}, job.dtype);
  const Result result = Pack(job, dense.bytes);
  EXPECT_THAT(result.scales, ElementsAre(2, FLT_MIN));
  EXPECT_EQ(result.occupied, "\x1D");
  EXPECT_THAT(std::vector<int8_t>(result.values.begin(), result.values.end()),
              ElementsAre(127, 0, 2, 0, 0, 0, -4, -127));
}

TEST_P(PackingTest, RandomGridsInEachFormFollowTheDefinition) {
  ForRandomGrids([](const PackingJob& job, const std::string& dense) {
    EXPECT_TRUE(Pack(job, dense) == Definition(job, dense).Pack());
  });
}

// The values as the GPU's last kernel gathers them, given the trailer in `known`.
template <typename Bits, typename Value>
std::string GatherOnHost(const PackingJob& job, const std::string& dense, const Result& known) {
  const gpu::WindowReader<Bits> window(job, dense.data());
  std::vector<uint32_t> occupied;
  for (int cell = 0; job.packing.sparse && cell < window.cells(); ++cell) {
    if ((known.occupied[cell / 8] >> cell % 8 & 1) != 0) occupied.push_back(cell);
  }
  std::vector<uint32_t> scales(known.scales.size());
  std::ranges::transform(known.scales, scales.begin(), BitCast<uint32_t, float>);
  const int64_t count = (job.packing.sparse ? std::ssize(occupied) : window.cells()) * job.channels;
  std::string values;
  for (int64_t first = 0; first < count; first += gpu::PackedVector<Value>::kSize) {
    const auto vector = window.template Gather<Value>(first, count, occupied.data(), scales.data());
    values.append(reinterpret_cast<const char*>(&vector), sizeof(vector));
  }
  return values;
}

TEST(WindowReaderTest, GathersTheCpusValuesAndPadsWithZeros) {
  ForRandomGrids([](const PackingJob& job, const std::string& dense) {
    Result expected = PackOnCpu(job, dense);
    expected.values.resize((expected.values.size() + 15) / 16 * 16);
    auto gather = GatherOnHost<uint16_t, uint16_t>;
    if (job.dtype == DType::kFloat32) gather = GatherOnHost<uint32_t, uint32_t>;
    if (job.packing.int8) gather = GatherOnHost<uint32_t, int8_t>;
    EXPECT_TRUE(gather(job, dense, expected) == expected.values);
  });
}

TEST(PackAsyncTest, RefusesWhatItsKernelsCannotTake) {
  alignas(16) std::array<std::byte, 16> buffer{};
  const auto pack = [&](Packing packing, int offset) {
    const PackingJob job{packing, GridOf(1, 1, 1), 1, DType::kFloat16, Layout::kChannelsFirst};
    return gpu::PackAsync(job, nullptr, nullptr, &buffer[offset], nullptr);
  };
  const GridWindow cell{0, 0, 1, 1};
  EXPECT_THAT(pack({.window = cell}, 4), IsRefused("aligned"));
  EXPECT_THAT(pack({.window = cell, .sparse = true}, 0), IsRefused("channels last"));
  EXPECT_THAT(pack({.window = cell, .int8 = true}, 0), IsRefused("fp32"));
}

// The second grid is large enough that every kernel's blocks loop.
TEST(CudaPackingTest, LargeGridsInAGraphGiveTheCpusBytes) {
  SKIP_WITHOUT_GPU();
  Random random(2);
  for (const auto& [grid, window, channels] :
       {std::tuple{GridOf(1, 128, 128), GridWindow{0, 0, 128, 128}, 80},
        {GridOf(2, 210, 205), GridWindow{3, 2, 201, 199}, 19}}) {
    for (const PackingJob& job : EachForm(grid, window, channels)) {
      const std::string dense = DrawGrid(random, job, 0.7);
      EXPECT_TRUE(PackOnGpu(job, dense, /*capture=*/true) == PackOnCpu(job, dense))
          << Describe(job);
    }
  }
}

}  // namespace
}  // namespace bevserve
