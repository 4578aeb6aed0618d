#include "server/pipeline/frame.h"

namespace bevserve {

int Frame::channels() const {
  const auto* tensors = std::get_if<TensorInputs>(&inputs);
  return tensors == nullptr ? kColourChannels : tensors->format.channels;
}

int64_t Frame::payload_bytes() const {
  size_t bytes = 0;
  if (const auto* tensors = std::get_if<TensorInputs>(&inputs)) {
    bytes = tensors->depth.size() + tensors->features.size();
  } else {
    for (const ImageInput& image : std::get<ImageInputs>(inputs).images) bytes += image.data.size();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace bevserve
