#pragma once

#include <memory>
#include <string>
#include <utility>

#include "server/core/by_type.h"

namespace bevserve {

// What one step keeps for one sequence. Only the frame whose turn it is uses it, so it needs no
// lock. It must change only in Program::commits, since a client rebuilds it on another replica by
// sending again the frames that succeeded.
class SequenceState {
 public:
  virtual ~SequenceState() = default;

  // The next frame starts afresh, and warns of it if there is a reason.
  virtual void Reset(std::string reason) = 0;
};

// The states of all of a sequence's steps.
class SequenceStates {
 public:
  // Makes the state from the arguments at its first use.
  template <typename T, typename... Arguments>
  T& Get(Arguments&&... arguments) {
    if (T* found = states_.Find<T>()) return *found;
    T& made = states_.Get<T>(std::forward<Arguments>(arguments)...);
    made.Reset(last_reason_);
    return made;
  }

  void Reset(std::string reason = "") {
    last_reason_ = std::move(reason);
    for (const std::unique_ptr<SequenceState>& state : states_.items()) state->Reset(last_reason_);
  }

 private:
  ByType<SequenceState> states_;
  std::string last_reason_;
};

}  // namespace bevserve
