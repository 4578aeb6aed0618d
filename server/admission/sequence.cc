#include "server/admission/sequence.h"

#include <utility>

namespace bevserve {

Turn::~Turn() { sequence_->End(position_); }

void Turn::WhenDue(absl::AnyInvocable<void()> resume) {
  // `resume` may lead to this turn's end before the call returns.
  const std::shared_ptr<Sequence> sequence = sequence_;
  sequence->WhenDue(position_, std::move(resume));
}

SequenceStates& Turn::states() const { return sequence_->states_; }

Sequence::Sequence(ModelHandle model, Sender sender, int64_t earlier_frames, IdCounter ids)
    : model_(std::move(model)),
      sender_(std::move(sender)),
      states_(std::move(ids)),
      due_(earlier_frames) {
  ++instances;
  if (earlier_frames > 0) states_.Reset("the model was reloaded");
}

std::unique_ptr<Turn> Sequence::NextTurn(bool reset, std::string saved) {
  const MutexLock lock(mutex_);
  places_.push_back({.resets = reset, .saved = std::move(saved)});
  if (places_.size() == 1) BeginDueTurn();
  return std::make_unique<Turn>(shared_from_this(), due_ + std::ssize(places_) - 1);
}

bool Sequence::has_open_turn() const {
  const MutexLock lock(mutex_);
  return !places_.empty();
}

void Sequence::BeginDueTurn() {
  Place& place = places_.front();
  if (!place.saved.empty()) states_.Restore(std::move(place.saved));
  if (place.resets) states_.Reset();
}

void Sequence::WhenDue(int64_t position, absl::AnyInvocable<void()> resume) {
  {
    const MutexLock lock(mutex_);
    if (position > due_) {
      places_[position - due_].resume = std::move(resume);
      return;
    }
  }
  resume();
}

void Sequence::End(int64_t position) {
  absl::AnyInvocable<void()> resume;
  {
    const MutexLock lock(mutex_);
    places_[position - due_].has_ended = true;
    while (places_.front().has_ended) {
      places_.pop_front();
      ++due_;
      if (places_.empty()) return;
      BeginDueTurn();
    }
    resume = std::exchange(places_.front().resume, nullptr);
  }
  if (resume) resume();
}

}  // namespace bevserve
