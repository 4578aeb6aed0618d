// What the benchmarks run: a preset on a sample's real rig, with seeded random tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/geometry/rig.h"
#include "kernels/geometry/view_transform.h"
#include "kernels/views.h"

namespace bevserve::bench {

inline constexpr int kChannels = 80;

struct Workload {
  ViewTransform view;
  Rig rig;
};

absl::StatusOr<Rig> LoadRig(const std::filesystem::path& sample);

absl::StatusOr<Workload> LoadWorkload(std::string_view preset, const std::filesystem::path& sample);

// The bytes of `count` values drawn evenly from [low, high).
std::string RandomValues(int64_t count, DType dtype, float low, float high);

// Runs a benchmark whose one argument is a folder, and returns the exit code.
int Main(int argc, char** argv,
         const std::function<absl::Status(const std::filesystem::path&)>& run);

}  // namespace bevserve::bench
