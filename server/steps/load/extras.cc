#include "server/steps/load/extras.h"

#include "kernels/detail/cpu/convert.h"
#include "server/steps/load/staging.h"

namespace bevserve {

ExtrasLoader::ExtrasLoader(ProgramBuilder& program) {
  for (const ExtraTensor& extra : program.frame().extras) {
    places_.push_back(program.ReserveInput(extra.count() * SizeOf(extra.wanted)));
    if (extra.sent != extra.wanted)
      program.ChargeHost(extra.payload.size() + extra.count() * int64_t{sizeof(float)});
  }
  staging_bytes_ = program.staging_bytes();
}

Buffer ExtrasLoader::Find(const Frame& frame, std::string_view name) const {
  return places_[&frame.extra(name) - frame.extras.data()].device;
}

void ExtrasLoader::Stage(const LoadContext& context) const {
  for (size_t i = 0; i < places_.size(); ++i) {
    const ExtraTensor& extra = context.frame.extras[i];
    std::byte* const out = context.memory.At(places_[i].host);
    if (extra.sent == extra.wanted) {
      CopyToArray(extra.payload.data, out);
      continue;
    }
    std::vector<float> values(extra.count());
    cpu::ToFloat(std::string(extra.payload.data).data(), extra.sent, extra.count(), values.data());
    cpu::FromFloat(values.data(), extra.count(), extra.wanted, out);
  }
}

absl::Status ExtrasLoader::UploadAsync(const LoadContext& context) const {
  for (size_t i = 0; i < places_.size(); ++i) {
    const ExtraTensor& extra = context.frame.extras[i];
    BEV_RETURN_IF_ERROR(
        bevserve::UploadAsync(context, places_[i], 0, extra.count() * SizeOf(extra.wanted)));
  }
  return absl::OkStatus();
}

}  // namespace bevserve
