#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "server/core/budget.h"
#include "server/core/by_type.h"

namespace bevserve {

// What one step keeps for one sequence. Only the frame whose turn it is uses it, so it needs no
// lock. It must change only in Program::commits, since a client rebuilds it on another replica by
// sending again the frames that succeeded, or the bytes that it saved in a result.
class SequenceState {
 public:
  virtual ~SequenceState() = default;

  // The next frame starts afresh, and warns of it if there is a reason.
  virtual void Reset(std::string reason) = 0;
  // Returns whether this kind of state is saved as bytes, and so has taken them.
  virtual bool Restore(std::string_view /*saved*/) { return false; }
};

inline absl::Status NoRoomForState(int64_t bytes, std::string_view what, const Budget& budget) {
  return absl::ResourceExhaustedError(
      absl::StrCat("there is no room for this sequence's ", bytes, " bytes of ", what,
                   ": the server's --history-mib, or this client's share of it, is full at ",
                   budget.used(), " bytes in all"));
}

// The next id that a sequence has not used. It outlasts a reload, unlike the states.
using IdCounter = std::shared_ptr<std::atomic<int64_t>>;

// The states of all of a sequence's steps.
class SequenceStates {
 public:
  explicit SequenceStates(IdCounter ids) : ids_(std::move(ids)) {}

  // Makes the state from the arguments at its first use, and tells it what it has missed.
  template <typename T, typename... Arguments>
  T& Get(Arguments&&... arguments) {
    if (T* found = states_.Find<T>()) return *found;
    T& made = states_.Get<T>(std::forward<Arguments>(arguments)...);
    const bool restored = !saved_.empty() && made.Restore(saved_);
    if (restored) saved_ = std::string();
    if (!restored || reset_since_saved_) made.Reset(last_reason_);
    return made;
  }

  void Reset(std::string reason = "") {
    last_reason_ = std::move(reason);
    reset_since_saved_ = true;
    for (const std::unique_ptr<SequenceState>& state : states_.items()) state->Reset(last_reason_);
  }

  void Restore(std::string saved) {
    for (const std::unique_ptr<SequenceState>& state : states_.items()) {
      if (state->Restore(saved)) return;
    }
    saved_ = std::move(saved);
    reset_since_saved_ = false;
  }

  const IdCounter& ids() const { return ids_; }

 private:
  const IdCounter ids_;
  ByType<SequenceState> states_;
  std::string last_reason_;
  std::string saved_;  // until a state has taken it
  bool reset_since_saved_ = false;
};

}  // namespace bevserve
