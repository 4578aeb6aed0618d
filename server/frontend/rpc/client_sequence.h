#pragma once

#include <cstdint>
#include <memory>

#include "server/admission/sequence.h"
#include "server/model/registry.h"

namespace bevserve {

// A sequence as its client sees it, which goes on through reloads of its model. Each new model
// starts with no state, and its first frame warns of that. Not thread-safe.
class ClientSequence {
 public:
  std::unique_ptr<Turn> NextTurn(const ModelHandle& model, const Sender& sender, bool reset,
                                 std::string saved = "") {
    if (!current_ || current_->model() != model)
      current_ = std::make_shared<Sequence>(model, sender, frames_, ids_);
    ++frames_;
    return current_->NextTurn(reset, std::move(saved));
  }

  // For a frame whose model keeps no state, so that later frames have the right positions.
  void SkipTurn() { ++frames_; }

  // Lets go of a model that is no longer offered, and of the state, without waiting for a frame.
  void ReleaseIfRetired(const ModelRegistry& registry) {
    if (current_ && !registry.Offers(current_->model())) current_.reset();
  }

  bool has_open_turn() const { return current_ && current_->has_open_turn(); }
  // A frame may hold the sequence until it is answered, which is after its turn.
  bool is_held_by_a_frame() const { return current_.use_count() > 1; }

 private:
  std::shared_ptr<Sequence> current_;
  int64_t frames_ = 0;
  IdCounter ids_ = std::make_shared<std::atomic<int64_t>>();
};

}  // namespace bevserve
