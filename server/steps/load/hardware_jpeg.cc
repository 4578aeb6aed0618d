#include "server/steps/load/hardware_jpeg.h"

#include <nvjpeg.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/cuda/canary.h"

namespace bevserve {
namespace {

// nvJPEG's state keeps buffers for the largest batch that it has seen, outside every budget, and
// making a new state is far slower than decoding. So a batch has at most the pixels of eight 4K
// cameras.
constexpr int64_t kMostBatchPixels = int64_t{1} << 26;

// How many of a frame's files to decode at a time, or 0 if one alone is too large. The batches are
// equal, since the state must be initialised again for another size.
size_t FilesInABatch(std::span<const JpegDecoder::Job> jobs) {
  int64_t total = 0;
  int64_t largest = 0;
  for (const JpegDecoder::Job& job : jobs) {
    total += job.layout.size.pixels();
    largest = std::max(largest, job.layout.size.pixels());
  }
  if (total <= kMostBatchPixels) return jobs.size();
  size_t files = kMostBatchPixels / largest;
  while (files > 1 && jobs.size() % files != 0) --files;
  return files;
}

const unsigned char* Bytes(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

bool Succeeded(nvjpegStatus_t status) {
  if (status == NVJPEG_STATUS_SUCCESS) return true;
  static_cast<void>(cudaGetLastError());  // or the next launch would be blamed
  return false;
}

nvjpegImage_t ImageOf(const JpegDecoder::Job& job) {
  if (job.layout.format == PixelFormat::kRgb)
    return {{job.pixels}, {static_cast<size_t>(job.layout.row_stride)}};
  nvjpegImage_t image{};
  for (size_t i = 0; const Plane& plane : PlanesOf(job.layout)) {
    image.channel[i] = job.pixels + plane.offset;
    image.pitch[i++] = plane.row_stride;
  }
  return image;
}

gpu::CanaryImage FirstPlaneOf(const JpegDecoder::Job& job) {
  const nvjpegImage_t image = ImageOf(job);
  const ImageSize size = job.layout.size;
  return {image.channel[0], static_cast<int64_t>(image.pitch[0]),
          size.width * (job.layout.format == PixelFormat::kRgb ? 3 : 1), size.height};
}

class HardwareJpegDecoder final : public JpegDecoder {
 public:
  explicit HardwareJpegDecoder(std::shared_ptr<nvjpegHandle> engine) : engine_(std::move(engine)) {}

  bool Accepts(std::string_view file) override {
    if (!header_) {
      nvjpegJpegStream_t header = nullptr;
      if (!Succeeded(nvjpegJpegStreamCreate(engine_.get(), &header))) return false;
      header_.reset(header);
    }
    int unsupported = 1;
    return Succeeded(nvjpegJpegStreamParseHeader(engine_.get(), Bytes(file), file.size(),
                                                 header_.get())) &&
           Succeeded(nvjpegDecodeBatchedSupported(engine_.get(), header_.get(), &unsupported)) &&
           unsupported == 0;
  }

  bool TryDecodeAsync(std::span<const Job> jobs, Stream& stream, int32_t* unwritten) override {
    const size_t files = FilesInABatch(jobs);
    if (files == 0) return false;
    std::vector<gpu::CanaryImage> images(jobs.size());
    std::ranges::transform(jobs, images.begin(), FirstPlaneOf);
    if (!gpu::PlantCanariesAsync(images, stream.cuda_stream()).ok()) return false;
    for (size_t first = 0; first < jobs.size(); first += files) {
      if (!TryDecodeBatchAsync(jobs.subspan(first, files), stream)) return false;
    }
    return gpu::FindCanariesAsync(images, unwritten, stream.cuda_stream()).ok();
  }

 private:
  struct Batch {
    int files;
    nvjpegOutputFormat_t format;

    bool operator==(const Batch&) const = default;
  };

  bool TryDecodeBatchAsync(std::span<const Job> jobs, Stream& stream) {
    if (!state_) {
      nvjpegJpegState_t state = nullptr;
      if (!Succeeded(nvjpegJpegStateCreate(engine_.get(), &state))) return false;
      state_.reset(state);
    }
    const Batch batch{static_cast<int>(jobs.size()), jobs[0].layout.format == PixelFormat::kRgb
                                                         ? NVJPEG_OUTPUT_RGBI
                                                         : NVJPEG_OUTPUT_YUV};
    // After a failure the state must be initialised again.
    if (std::exchange(initialised_for_, std::nullopt) != batch &&
        !Succeeded(nvjpegDecodeBatchedInitialize(engine_.get(), state_.get(), batch.files, 1,
                                                 batch.format)))
      return false;
    // nvJPEG writes planes from streams of its own, which do not wait for `stream`. All that is on
    // it is those planes' allocation and canaries, and any earlier batch, which is using the state.
    if (!stream.Synchronise().ok()) return false;
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> images;
    for (const Job& job : jobs) {
      files.push_back(Bytes(job.file));
      sizes.push_back(job.file.size());
      images.push_back(ImageOf(job));
    }
    if (!Succeeded(nvjpegDecodeBatched(engine_.get(), state_.get(), files.data(), sizes.data(),
                                       images.data(), stream.cuda_stream())))
      return false;
    initialised_for_ = batch;
    return true;
  }

  std::shared_ptr<nvjpegHandle> engine_;
  gpu::Owned<nvjpegJpegStream_t, nvjpegJpegStreamDestroy> header_;
  gpu::Owned<nvjpegJpegState_t, nvjpegJpegStateDestroy> state_;
  std::optional<Batch> initialised_for_;
};

}  // namespace

absl::StatusOr<JpegEngines> OpenHardwareJpeg(const Backend& backend) {
  if (!backend.runs_cuda()) return absl::NotFoundError("there is no GPU");
  nvjpegHandle_t handle = nullptr;
  // Where it gives RGB, interpolating chroma as libjpeg does keeps the pixels close to those that a
  // model was trained on.
  const nvjpegStatus_t status = nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr,
                                               NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle);
  if (!Succeeded(status)) {
    return absl::NotFoundError(
        absl::StrCat("the GPU offers no JPEG engine (nvJPEG failed with status ", status, ")"));
  }
  const std::shared_ptr<nvjpegHandle> engine(handle, gpu::Destroyer<nvjpegDestroy>());
  return JpegEngines([engine] { return std::make_unique<HardwareJpegDecoder>(engine); });
}

}  // namespace bevserve
