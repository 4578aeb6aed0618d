#include "server/core/frame.h"

#include <algorithm>
#include <string>
#include <utility>

namespace bevserve {

void Frame::AddOutput(Output output) {
  output.offset = Padded(reply_bytes());
  outputs.push_back(std::move(output));
}

void Frame::AddGridOutput(const GridFormat& format) {
  const Grid& grid = projection.grid;
  std::vector<int64_t> shape =
      ImageShape(1, int64_t{grid.levels()} * channels, grid.rows(), grid.columns(), format.layout);
  shape.erase(shape.begin());
  Output output{
      Origin::kPool, {std::string(kGridName), ElementOf(format.dtype), shape}, format.layout};
  if (format.packing)
    output.packing = {*format.packing, grid, channels, format.dtype, format.layout};
  AddOutput(std::move(output));
}

const Output* Frame::FindOutput(Origin origin, std::string_view name) const {
  const auto found = std::ranges::find_if(outputs, [&](const Output& output) {
    return output.origin == origin && (name.empty() || output.spec.name == name);
  });
  return found == outputs.end() ? nullptr : &*found;
}

const ExtraTensor& Frame::extra(std::string_view name) const {
  return *std::ranges::find(extras, name, &ExtraTensor::name);
}

int64_t Frame::reply_bytes() const {
  return outputs.empty() ? 0 : outputs.back().offset + outputs.back().bytes();
}

int64_t Frame::payload_bytes() const {
  int64_t bytes = 0;
  for (const ExtraTensor& extra : extras) bytes += extra.payload.size();
  if (const auto* tensors = std::get_if<TensorInputs>(&inputs))
    return bytes + tensors->depth.size() + tensors->features.size();
  for (const ImageInput& image : std::get<ImageInputs>(inputs).images)
    bytes += image.payload.size();
  return bytes;
}

}  // namespace bevserve
