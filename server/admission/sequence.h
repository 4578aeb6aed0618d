#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "server/core/budget.h"
#include "server/core/mutex.h"
#include "server/core/request.h"
#include "server/program/sequence_state.h"

namespace bevserve {

class Sequence;

// One frame's place in its sequence. It is due once every earlier turn has ended. It ends when it
// is destroyed, which is once its frame has succeeded, failed or been dropped.
class Turn {
 public:
  Turn(std::shared_ptr<Sequence> sequence, int64_t position)
      : sequence_(std::move(sequence)), position_(position) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  Sequence& sequence() const { return *sequence_; }
  int64_t position() const { return position_; }

  // Calls `resume` at once, or else on the thread that ends the turn before. It must not block.
  void WhenDue(absl::AnyInvocable<void()> resume);
  // Only once it is due.
  SequenceStates& states() const;

 private:
  const std::shared_ptr<Sequence> sequence_;
  const int64_t position_;
};

// The frames of one stream or batch that share some steps' state. They run at once, except that
// each waits for its turn to use that state. They must leave the queue in order, or those that wait
// could hold the memory that an earlier one needs. Thread-safe; hold it in a shared_ptr.
class Sequence : public std::enable_shared_from_this<Sequence> {
 public:
  // Its state is charged to `sender`. With `earlier_frames`, it takes
  // over from a sequence of that many on a model that has been reloaded, and its first frame warns.
  Sequence(ModelHandle model, Sender sender, int64_t earlier_frames = 0,
           IdCounter ids = std::make_shared<std::atomic<int64_t>>());
  ~Sequence() { --instances; }

  // How many there are in the process.
  static int64_t open() { return instances; }

  // For each frame as it is received. When this turn is due, whatever becomes of its frame, any
  // `saved` state is restored, and then with `reset` the state is forgotten.
  std::unique_ptr<Turn> NextTurn(bool reset, std::string saved = "");

  bool has_open_turn() const;
  const ModelHandle& model() const { return model_; }
  const Sender& sender() const { return sender_; }

  // The device that has its state, once a frame has started. Only the queue uses this, under its
  // own lock.
  std::optional<size_t> device;

 private:
  friend class Turn;

  struct Place {
    bool resets = false;
    std::string saved;
    bool has_ended = false;
    absl::AnyInvocable<void()> resume;
  };

  void End(int64_t position);
  void WhenDue(int64_t position, absl::AnyInvocable<void()> resume);
  void BeginDueTurn() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  static inline std::atomic<int64_t> instances = 0;

  const ModelHandle model_;  // the state's device memory is freed on a stream that goes with it
  const Sender sender_;
  SequenceStates states_;  // belongs to the turn that is due
  mutable Mutex mutex_;
  int64_t due_ ABSL_GUARDED_BY(mutex_);
  std::deque<Place> places_ ABSL_GUARDED_BY(mutex_);  // from `due_` on
};

}  // namespace bevserve
