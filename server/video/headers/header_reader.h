// Reads the headers of H.264 and H.265. Neither decoder notices a lost reference picture, or says
// what a stream needs before it has allocated that. Fields are named as in the standards' section
// 7.3 and Annex E.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/video/format.h"

namespace bevserve {

// Takes one camera's NAL units in order. It fails with INVALID_ARGUMENT for a damaged unit,
// UNIMPLEMENTED for a kind of video that is not served, and FAILED_PRECONDITION if something that
// the unit builds on is missing. After a failure, the next picture must be a key frame.
class HeaderReader {
 public:
  virtual ~HeaderReader() = default;

  // Returns its id.
  virtual absl::StatusOr<int> ReadParameterSet(const NalUnit& unit) = 0;
  virtual absl::StatusOr<VideoFormat> ReadSlice(const NalUnit& unit) = 0;
};

std::unique_ptr<HeaderReader> MakeH264Reader();
std::unique_ptr<HeaderReader> MakeH265Reader();

}  // namespace bevserve
