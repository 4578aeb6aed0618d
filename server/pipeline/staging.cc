#include "server/pipeline/staging.h"

#include <cstring>

#include "kernels/status_macros.h"
#include "server/codec/decode.h"

namespace bevserve {
namespace {

constexpr int64_t kAlignment = 256;

int64_t Padded(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }
int64_t Padded(const absl::Cord& data) { return Padded(static_cast<int64_t>(data.size())); }
int64_t Padded(const ImageInput& image) {
  const ImageView& view = image.decoded.view;
  return image.encoding == ImageEncoding::kRaw ? Padded(image.data)
                                               : Padded(view.row_stride * view.size.height);
}

void Gather(const absl::Cord& data, void* destination) {
  auto* out = static_cast<char*>(destination);
  for (const std::string_view chunk : data.Chunks()) {
    std::memcpy(out, chunk.data(), chunk.size());
    out += chunk.size();
  }
}

absl::Status WritePixels(const ImageInput& image, uint8_t* pixels) {
  if (image.encoding == ImageEncoding::kRaw) {
    Gather(image.data, pixels);
    return absl::OkStatus();
  }
  absl::Cord file = image.data;
  const auto decode = image.encoding == ImageEncoding::kJpeg ? DecodeJpeg : DecodePng;
  return decode(file.Flatten(), image.decoded.view.size, pixels);
}

absl::StatusOr<StagedInputs> StageImages(const Frame& frame, const ImageInputs& inputs,
                                         std::byte* buffer, cpu::ThreadPool& threads) {
  StagedImages staged{.input = frame.projection.input, .stride = inputs.stride};
  std::vector<uint8_t*> destinations;
  for (const ImageInput& image : inputs.images) {
    destinations.push_back(reinterpret_cast<uint8_t*>(buffer));
    staged.images.emplace_back(image.decoded).view.pixels = destinations.back();
    buffer += Padded(image);
  }
  std::vector<absl::Status> statuses(inputs.images.size());
  threads.ParallelFor(std::ssize(statuses), [&](int64_t i) {
    statuses[i] = WritePixels(inputs.images[i], destinations[i]);
  });
  for (size_t i = 0; i < statuses.size(); ++i) {
    if (statuses[i].ok()) continue;
    return Within(absl::StrCat("image of ", CameraLabel(i, frame.rig.cameras[i].name), ": "),
                  statuses[i]);
  }
  return staged;
}

}  // namespace

int64_t StagedBytes(const Frame& frame) {
  if (const auto* tensors = std::get_if<TensorInputs>(&frame.inputs)) {
    return Padded(tensors->depth) + Padded(tensors->features);
  }
  int64_t bytes = 0;
  for (const ImageInput& image : std::get<ImageInputs>(frame.inputs).images) bytes += Padded(image);
  return bytes;
}

absl::StatusOr<StagedInputs> StageInputs(const Frame& frame, std::byte* buffer,
                                         cpu::ThreadPool& threads) {
  if (const auto* images = std::get_if<ImageInputs>(&frame.inputs)) {
    return StageImages(frame, *images, buffer, threads);
  }
  const auto& tensors = std::get<TensorInputs>(frame.inputs);
  std::byte* features = buffer + Padded(tensors.depth);
  Gather(tensors.depth, buffer);
  Gather(tensors.features, features);
  return StagedTensors{tensors.format, buffer, features};
}

}  // namespace bevserve
