// A head's inputs from the first earlier frame: its memory, which is its own output then, and the
// motion and the time since. The sequence's history keeps the memory, so it has history's rules.
#pragma once

#include <map>
#include <span>

#include "server/model/model.h"
#include "server/model/networks.h"

namespace bevserve {

// Once the head is open: checks its memories against its outputs, and sets `earlier_outputs`.
absl::Status FindMemories(const Model& model, const NetworkSettings& settings, HeadNetwork& head);

// Sets up one frame's use of them. It adds nothing for a head that has none.
class HeadMemory {
 public:
  explicit HeadMemory(ProgramBuilder& program) : program_(program) {}

  // For an entry of the head's `inputs` that looks back.
  Buffer SetUpInput(size_t index);
  // After the inputs: whether this output of the head is needed by the next frame.
  bool Keeps(size_t output) const { return kept_.contains(output); }
  // After the head, whose outputs these are. NaN in a memory fails the frame, since every later one
  // would inherit it.
  void SetUpKeeping(std::span<const PlacedOutput> outputs);

 private:
  Buffer SetUpRecall(size_t index);

  ProgramBuilder& program_;
  std::map<size_t, Buffer> kept_;  // by output
};

}  // namespace bevserve
