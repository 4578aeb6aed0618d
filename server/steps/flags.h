// How what a kernel notices becomes an error or a warning, with no wait on the host.
#pragma once

#include <cstdint>
#include <string_view>

#include "server/program/program_builder.h"

namespace bevserve {

// Each returns a new int32_t flag, for kernels to set. A frame's first flag that is set gives its
// error, so reserve flags in the order of their steps.
Buffer FailIfSet(ProgramBuilder& program, absl::Status (*failure)());
Buffer WarnOfNaNIfSet(ProgramBuilder& program, const char* message);

// Returns new PoolFlags, either of which fails the frame.
Buffer FailIfGridIsBad(ProgramBuilder& program);

absl::Status ClientSentNaN(std::string_view input);
absl::Status NetworkGaveNaN(std::string_view role);

// Sets `flag` if the buffer holds NaN or infinity.
void SetUpFiniteCheck(ProgramBuilder& program, Buffer buffer, DType dtype, int64_t count,
                      Buffer flag);

// The same, if `spec` is of floating-point numbers.
void SetUpFiniteCheck(ProgramBuilder& program, Buffer buffer, const TensorSpec& spec, Buffer flag);

}  // namespace bevserve
