#pragma once

#include <string_view>
#include <vector>

#include "server/program/program_builder.h"

namespace bevserve {

// Brings a frame's extra tensors to the device, as part of either loader. Set it up before that,
// so that they come first in the staging buffer.
class ExtrasLoader {
 public:
  explicit ExtrasLoader(ProgramBuilder& program);

  // Where one of the frame's extras will be.
  Buffer Find(const Frame& frame, std::string_view name) const;
  int64_t staging_bytes() const { return staging_bytes_; }

  void Stage(const LoadContext& context) const;
  absl::Status UploadAsync(const LoadContext& context) const;

 private:
  std::vector<InputPlace> places_;
  int64_t staging_bytes_ = 0;
};

}  // namespace bevserve
