// The kernels of the CPU or of the GPU behind host memory, so that one test serves both. Outputs
// start out poisoned, so that a value which no kernel wrote shows.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "kernels/geometry/image.h"
#include "kernels/geometry/projection.h"
#include "kernels/views.h"
#include "tests/support/gpu.h"
#include "tests/support/scenes.h"

namespace bevserve {

struct PoolInputs {
  Projection projection;
  Values depth;  // if empty, every point weighs 1
  Values features;
  DType dtype = DType::kFloat32;
  Layout layout = Layout::kChannelsFirst;
  float threshold = kNoThreshold;

  int channels() const {
    return static_cast<int>(features.floats.size()) / projection.shape.rays();
  }
  int64_t grid_bytes() const { return projection.grid.cells() * channels() * SizeOf(dtype); }
};

struct Pooled {
  std::vector<PlanEntry> entries;
  std::vector<int64_t> points_per_camera;
  std::string grid;
  PoolFlags flags;
};

struct ColourEncoded {
  std::string rgb;
  std::string features;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual Pooled Pool(const PoolInputs& inputs) = 0;
  virtual std::vector<float> Softmax(const Values& logits, PlanarShape shape) = 0;
  virtual std::vector<float> ToChannelsLast(const Values& values, PlanarShape shape) = 0;
  virtual ColourEncoded EncodeColour(std::vector<SourceImage> images, ImageSize input,
                                     int stride) = 0;
  virtual std::string ResizeAndNormalise(std::vector<SourceImage> images, ImageSize input,
                                         const Normalisation& normalisation) = 0;
};

std::unique_ptr<Device> MakeCpuDevice(int threads = 3);
// With `capture`, pooling and ResizeAndNormalise() are recorded in a CUDA graph and replayed.
std::unique_ptr<Device> MakeCudaDevice(bool capture = false);
// Pools by strips, whatever the rig. With `capture`, the graph builds the plan too, and is recorded
// for another calibration than it is replayed for.
std::unique_ptr<Device> MakeStripDevice(bool capture = false);

// An encoder's one output, whose first planes are logits and the rest features.
struct EncoderOutput {
  Values values;
  Layout layout;
};

struct PooledOutput {
  Pooled pooled;
  bool bad_depth;
  bool bad_features;
};

// Pools it by strips. Of `like`, only the depth and the features' values are not used.
PooledOutput PoolEncoderOutput(const PoolInputs& like, const EncoderOutput& output);

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      SKIP_WITHOUT_GPU();
    }
    device_ = GetParam() == "cuda" ? MakeCudaDevice() : MakeCpuDevice();
  }
  Device& device() { return *device_; }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace bevserve
