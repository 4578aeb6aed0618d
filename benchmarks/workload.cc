#include "benchmarks/workload.h"

#include <iostream>
#include <random>
#include <vector>

#include "common/read_file.h"
#include "common/rig_json.h"
#include "common/rig_reader.h"
#include "kernels/detail/cpu/convert.h"
#include "server/loading/models_file.h"

namespace bevserve::bench {

absl::StatusOr<Rig> LoadRig(const std::filesystem::path& sample) {
  BEV_ASSIGN_OR_RETURN(const v1::Rig message, ParseFile(sample / "rig.json", ParseRigJson));
  return ReadRig(message);
}

absl::StatusOr<Workload> LoadWorkload(std::string_view preset,
                                      const std::filesystem::path& sample) {
  BEV_ASSIGN_OR_RETURN(const std::vector<Model> presets, Presets());
  BEV_ASSIGN_OR_RETURN(const Model* model, FindModel(presets, preset));
  BEV_ASSIGN_OR_RETURN(Rig rig, LoadRig(sample));
  return Workload{model->view, std::move(rig)};
}

std::string RandomValues(int64_t count, DType dtype, float low, float high) {
  std::mt19937_64 random(count);
  std::uniform_real_distribution<float> draw(low, high);
  std::vector<float> values(count);
  for (float& value : values) value = draw(random);
  std::string bytes(count * SizeOf(dtype), '\0');
  cpu::FromFloat(values.data(), count, dtype, bytes.data());
  return bytes;
}

int Main(int argc, char** argv,
         const std::function<absl::Status(const std::filesystem::path&)>& run) {
  const absl::Status status =
      argc == 2 ? run(argv[1])
                : Invalid("usage: ", argv[0], " FOLDER; docs/performance.md says which");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace bevserve::bench
