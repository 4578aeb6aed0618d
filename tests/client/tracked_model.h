#pragma once

#include <yaml-cpp/yaml.h>

#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "kernels/detail/boxes/decoding.h"
#include "server/model/networks.h"
#include "server/steps/tracks/step.h"
#include "tests/server/warm_network.h"
#include "tests/support/status.h"

namespace bevserve {

// Finds one parked car, whose x is the sum of the grid.
class OneCarHead final : public Session {
 public:
  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }
  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> /*inputs*/) override {
    return std::vector<TensorSpec>{{"car", kBevFloat32, {1, Box::kColumns}}};
  }
  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const std::span grid(reinterpret_cast<const float*>(inputs[0].data),
                         inputs[0].spec.bytes() / sizeof(float));
    *reinterpret_cast<Box*>(outputs[0].data) = {.x = std::reduce(grid.begin(), grid.end()),
                                                .score = 1};
    return absl::OkStatus();
  }
};

// `model`, whose grid is one row of one channel, with that head and `tracks: {}`.
inline Model WithOneTrackedCar(Model model, Backend& backend) {
  auto head = std::make_shared<HeadNetwork>();
  head->copies.push_back(
      Must(WarmNetwork(Must(backend.CreateWorkspace(/*on_host=*/true, Priority::kHigh)),
                       std::make_unique<OneCarHead>(),
                       {{"grid", kBevFloat32, {1, 1, 1, model.view.grid.columns()}}}, {1})));
  head->input = {.channels = model.settings.channels = 1};
  head->outputs = head->copies[0]->outputs();
  const auto copy_car = [](ProgramBuilder& program, std::span<const PlacedOutput> offers,
                           const Output* output) {
    const PlacedOutput boxes{program.ReserveOutput(output), program.ReserveFlags<int32_t>()};
    program.AddStep([boxes, car = offers[0].data](const StepContext& step) {
      *step.memory.At<int32_t>(boxes.rows) = 1;
      return step.stream.CopyAsync(step.memory.At(boxes.data), step.memory.At(car), sizeof(Box));
    });
    return boxes;
  };
  head->offers = {{.spec = head->outputs[0]},
                  {.spec = {"boxes", kBevFloat32, {1, Box::kColumns}},
                   .rows_vary = true,
                   .classes = {"car"},
                   .made_from = {0},
                   .set_up = copy_car}};
  Must(ReadTracks(YAML::Node(), {}, model.settings));
  Must(model.settings.after_head.back().attach(model, {}, *head));
  model.head = std::move(head);
  return model;
}

}  // namespace bevserve
