#include "server/exec/check_flags.h"

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"
#include "server/core/failure.h"

namespace bevserve {
namespace {

absl::Status NetworkGaveNaN(std::string_view role) {
  return absl::InternalError(absl::StrCat(
      "the ", role,
      " returned NaN or infinity for this frame; if it is in fp16, keep the layers that "
      "overflow in fp32"));
}

}  // namespace

absl::Status CheckFlags(const Frame& frame, const FrameFlags& flags) {
  if (flags.image_unwritten != 0)
    return Fail(Failure::kSuspectJpeg, "the GPU's JPEG engines skipped an image");
  const auto sent = [](std::string_view what) {
    return Invalid("inputs: there is NaN or infinity in ", what);
  };
  if (flags.extras != 0) return sent("the encoder's other inputs");
  if (flags.depth != 0 || flags.features != 0) {
    if (std::holds_alternative<ImageInputs>(frame.inputs)) return NetworkGaveNaN("encoder");
    return sent(flags.depth != 0 ? kDepthName : kFeaturesName);
  }
  if (flags.head_inputs != 0) return sent("the head's other inputs");
  if (flags.pool.overflow != 0)
    return Invalid("a sum in the grid passed 65504, the most that fp16 holds; use an fp32 grid");
  if (flags.pool.non_finite != 0)
    return Invalid(
        "there is NaN or infinity in the grid: a sum overflowed, or the grid network gave one");
  if (flags.scores != 0 || flags.boxes.non_finite != 0) return NetworkGaveNaN("head");
  return absl::OkStatus();
}

}  // namespace bevserve
