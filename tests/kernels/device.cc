#include "tests/kernels/device.h"

#include <array>
#include <functional>

#include "kernels/cpu/pool.h"
#include "kernels/cuda/error.h"
#include "kernels/cuda/pool.h"
#include "kernels/cuda/strip_plan.h"
#include "kernels/detail/image/cpu.h"
#include "kernels/detail/image/cuda.h"
#include "kernels/detail/planar/cpu.h"
#include "kernels/detail/planar/cuda.h"
#include "kernels/geometry/resample.h"
#include "tests/support/gpu.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

// All ones: NaN in both dtypes.
std::string Poison(int64_t bytes) {
  std::string poison(bytes, '\xFF');
  return poison;
}

int64_t RgbBytes(const std::vector<SourceImage>& images, ImageSize input) {
  return std::ssize(images) * input.pixels() * 3;
}

int64_t ColourBytes(const std::vector<SourceImage>& images, ImageSize input, int stride) {
  return std::ssize(images) * input.pixels() / stride / stride * kColourChannels * 4;
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  Pooled Pool(const PoolInputs& in) override {
    const cpu::Plan plan(in.projection, threads_);
    Pooled out{plan.Entries(), plan.points_per_camera(), Poison(in.grid_bytes())};
    out.flags = cpu::Pool(
        plan,
        {in.depth.bytes.empty() ? nullptr : in.depth.bytes.data(), in.depth.dtype, in.threshold},
        {in.features.bytes.data(), in.features.dtype, in.channels()},
        {out.grid.data(), in.dtype, in.layout}, threads_);
    return out;
  }

  std::vector<float> Softmax(const Values& logits, PlanarShape shape) override {
    std::vector<float> out(logits.floats.size(), NAN);
    cpu::Softmax(logits.bytes.data(), logits.dtype, shape, out.data(), threads_);
    return out;
  }

  std::vector<float> ToChannelsLast(const Values& values, PlanarShape shape) override {
    std::string out = Poison(std::ssize(values.bytes));
    cpu::Extract({values.bytes.data(), values.dtype, StridesOf(shape, Layout::kChannelsFirst)},
                 shape, Layout::kChannelsLast, out.data(), threads_);
    return Widen(out, values.dtype);
  }

  ColourEncoded EncodeColour(std::vector<SourceImage> images, ImageSize input,
                             int stride) override {
    ColourEncoded out{Poison(RgbBytes(images, input)), Poison(ColourBytes(images, input, stride))};
    auto* rgb = reinterpret_cast<uint8_t*>(out.rgb.data());
    cpu::Resize(images, input, rgb, threads_);
    cpu::EncodeColour(rgb, static_cast<int>(images.size()), input, stride,
                      reinterpret_cast<float*>(out.features.data()), threads_);
    return out;
  }

  std::string ResizeAndNormalise(std::vector<SourceImage> images, ImageSize input,
                                 const Normalisation& normalisation) override {
    std::string out = Poison(RgbBytes(images, input) * SizeOf(normalisation.dtype));
    cpu::ResizeAndNormalise(images, input, normalisation, out.data(), threads_);
    return out;
  }

 private:
  cpu::ThreadPool threads_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(bool capture, bool strips) : capture_(capture), strips_(strips) {}

  Pooled Pool(const PoolInputs& in) override {
    const gpu::DeviceBuffer depth = Upload(in.depth.bytes);
    const gpu::DeviceBuffer features = Upload(in.features.bytes);
    const gpu::DeviceBuffer grid = Upload(Poison(in.grid_bytes()));
    auto* flags = new (flags_.get()) PoolFlags;
    const DepthView weights{depth.data(), in.depth.dtype, in.threshold};
    const FeatureView channels{features.data(), in.features.dtype, in.channels()};
    const GridView cells{grid.data(), in.dtype, in.layout};
    if (!strips_) {
      const gpu::Plan plan = Must(builder_.Build(in.projection, context()));
      Enqueue([&] { Must(gpu::PoolAsync(plan, weights, channels, cells, stream_.get(), flags)); });
      return {Must(plan.Entries(stream_.get())), plan.points_per_camera(), Download(grid), *flags};
    }
    gpu::StripPlan plan = Must(gpu::StripPlan::AllocateAsync(in.projection, context()));
    const EncodedView inputs = EncodedView::Dense(in.projection.shape, weights, channels);
    const gpu::DeviceBuffer scratch = Allocate(gpu::ScratchBytes(plan, inputs));
    Projection other = in.projection;
    if (capture_) other.cameras[0].camera_to_grid = {};
    planner_.Stage(other);
    Enqueue([&] {
      Must(planner_.BuildAsync(plan, stream_.get()));
      Must(gpu::PoolAsync(plan, inputs, cells, scratch.data(), stream_.get(), {flags}));
      if (capture_) planner_.Stage(in.projection);
    });
    return {Must(plan.Entries(stream_.get())), planner_.points_per_camera(), Download(grid),
            *flags};
  }

  PooledOutput PoolOutput(const PoolInputs& in, const EncoderOutput& output) {
    const FrustumShape& shape = in.projection.shape;
    const DType dtype = output.values.dtype;
    const gpu::DeviceBuffer values = Upload(output.values.bytes);
    const gpu::DeviceBuffer grid = Upload(Poison(in.grid_bytes()));
    const Strides strides =
        StridesOf({shape.cameras, shape.depths + in.channels(), shape.pixels()}, output.layout);
    const EncodedView view{
        {values.data(), dtype, strides},
        true,
        {values.data() + shape.depths * strides.plane * SizeOf(dtype), dtype, strides},
        in.channels(),
        in.threshold};
    gpu::StripPlan plan = Must(gpu::StripPlan::AllocateAsync(in.projection, context()));
    const gpu::DeviceBuffer scratch = Upload(Poison(gpu::ScratchBytes(plan, view)));
    const gpu::PinnedBuffer pinned = Must(gpu::MakePinned(2 * sizeof(int32_t)));
    auto& bad = *new (pinned.get()) std::array<int32_t, 2>{};
    planner_.Stage(in.projection);
    Must(planner_.BuildAsync(plan, stream_.get()));
    Must(gpu::PoolAsync(plan, view, {grid.data(), in.dtype, in.layout}, scratch.data(),
                        stream_.get(), {nullptr, &bad.front(), &bad.back()}));
    return {{Must(plan.Entries(stream_.get())), {}, Download(grid)}, bad[0] != 0, bad[1] != 0};
  }

  std::vector<float> Softmax(const Values& logits, PlanarShape shape) override {
    const gpu::DeviceBuffer out = Upload(Poison(std::ssize(logits.floats) * 4));
    Must(gpu::SoftmaxAsync(Upload(logits.bytes).data(), logits.dtype, shape, out.data<float>(),
                           stream_.get()));
    return Widen(Download(out), DType::kFloat32);
  }

  std::vector<float> ToChannelsLast(const Values& values, PlanarShape shape) override {
    const gpu::DeviceBuffer out = Upload(Poison(std::ssize(values.bytes)));
    Must(gpu::ExtractAsync(
        {Upload(values.bytes).data(), values.dtype, StridesOf(shape, Layout::kChannelsFirst)},
        shape, Layout::kChannelsLast, out.data(), stream_.get()));
    return Widen(Download(out), values.dtype);
  }

  ColourEncoded EncodeColour(std::vector<SourceImage> images, ImageSize input,
                             int stride) override {
    const std::vector<gpu::DeviceBuffer> pixels = MoveToDevice(images, input);
    const gpu::DeviceBuffer rgb = Upload(Poison(RgbBytes(images, input)));
    const gpu::DeviceBuffer features = Upload(Poison(ColourBytes(images, input, stride)));
    const gpu::DeviceBuffer scratch = Allocate(gpu::ResizeScratchBytes(images, input));
    Must(gpu::ResizeAsync(images, input, rgb.data<uint8_t>(), scratch.data(), stream_.get()));
    Must(gpu::EncodeColourAsync(rgb.data<uint8_t>(), static_cast<int>(images.size()), input, stride,
                                features.data<float>(), stream_.get()));
    return {Download(rgb), Download(features)};
  }

  std::string ResizeAndNormalise(std::vector<SourceImage> images, ImageSize input,
                                 const Normalisation& normalisation) override {
    const gpu::DeviceBuffer scratch = Allocate(gpu::ResizeScratchBytes(images, input));
    const std::vector<gpu::DeviceBuffer> pixels = MoveToDevice(images, input);
    const gpu::DeviceBuffer out =
        Upload(Poison(RgbBytes(images, input) * SizeOf(normalisation.dtype)));
    Enqueue([&] {
      Must(gpu::ResizeAndNormaliseAsync(images, input, normalisation, out.data(), scratch.data(),
                                        stream_.get()));
    });
    return Download(out);
  }

 private:
  gpu::StreamContext context() const { return {stream_.get(), pool_.get()}; }

  void Enqueue(const std::function<void()>& work) const {
    if (capture_) MustCuda(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    work();
    if (!capture_) return;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    MustCuda(cudaStreamEndCapture(stream_.get(), &graph));
    MustCuda(cudaGraphInstantiate(&replay, graph));
    MustCuda(cudaGraphLaunch(replay, stream_.get()));
    MustCuda(cudaGraphExecDestroy(replay));
    MustCuda(cudaGraphDestroy(graph));
  }

  void Copy(void* to, const void* from, size_t bytes) const {
    if (bytes > 0) MustCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
    MustCuda(cudaStreamSynchronize(stream_.get()));
  }

  gpu::DeviceBuffer Allocate(int64_t bytes) const {
    return Must(gpu::DeviceBuffer::AllocateAsync(bytes, context()));
  }

  // Copies only BytesRead(), so that compute-sanitizer's initcheck reports any other read. The
  // copies are as misaligned as the originals.
  std::vector<gpu::DeviceBuffer> MoveToDevice(std::vector<SourceImage>& images,
                                              ImageSize input) const {
    std::vector<gpu::DeviceBuffer> buffers;
    for (SourceImage& image : images) {
      const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(image.view.pixels) % 16);
      uint8_t* pixels =
          buffers.emplace_back(Allocate(skew + image.view.bytes())).data<uint8_t>() + skew;
      for (const auto [offset, size] : BytesRead(image, input))
        Copy(pixels + offset, image.view.pixels + offset, size);
      image.view.pixels = pixels;
    }
    return buffers;
  }

  gpu::DeviceBuffer Upload(std::string_view bytes) const {
    gpu::DeviceBuffer buffer = Allocate(std::ssize(bytes));
    Copy(buffer.data(), bytes.data(), bytes.size());
    return buffer;
  }

  std::string Download(const gpu::DeviceBuffer& buffer) const {
    std::string bytes(buffer.bytes(), '\0');
    Copy(bytes.data(), buffer.data(), bytes.size());
    return bytes;
  }

  bool capture_;
  bool strips_;
  gpu::MemoryPool pool_ = Must(gpu::MakeMemoryPool(int64_t{1} << 30));
  gpu::Stream stream_ = Must(gpu::MakeStream());
  gpu::PlanBuilder builder_ = Must(gpu::PlanBuilder::Create());
  gpu::StripPlanner planner_ = Must(gpu::StripPlanner::Create());
  gpu::PinnedBuffer flags_ = Must(gpu::MakePinned(sizeof(PoolFlags)));
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(int threads) { return std::make_unique<CpuDevice>(threads); }
std::unique_ptr<Device> MakeCudaDevice(bool capture) {
  return std::make_unique<CudaDevice>(capture, /*strips=*/false);
}
std::unique_ptr<Device> MakeStripDevice(bool capture) {
  return std::make_unique<CudaDevice>(capture, /*strips=*/true);
}

PooledOutput PoolEncoderOutput(const PoolInputs& like, const EncoderOutput& output) {
  return CudaDevice(/*capture=*/false, /*strips=*/true).PoolOutput(like, output);
}

}  // namespace bevserve
