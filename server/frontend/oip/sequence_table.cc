#include "server/frontend/oip/sequence_table.h"

#include "absl/strings/str_cat.h"
#include "kernels/quote.h"
#include "server/core/failure.h"

namespace bevserve::oip {

absl::StatusOr<std::unique_ptr<Turn>> SequenceTable::NextTurn(const ModelHandle& model,
                                                              const Sender& sender,
                                                              const Parameters& parameters) {
  const std::string& id = parameters.sequence_id;
  if (id.empty() && !is_of_stream_)
    return std::make_shared<Sequence>(model, sender)->NextTurn(false);
  const auto refuse = [&](std::string_view why) {
    return absl::FailedPreconditionError(absl::StrCat("sequence_id: ", Printable(id), why));
  };
  const std::string key = absl::StrCat(sender.host, " ", model->name, " ", id);
  const MutexLock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    if (!id.empty() && !parameters.sequence_start)
      return refuse(" has not begun here, or has ended or expired; begin it with sequence_start");
    std::optional<Budget::Charge> place = places_.TryCharge(sender, 1);
    if (!place) return Busy("its --max-sequences, or this client's share of them, are open");
    found = entries_.emplace(key, Entry{*std::move(place)}).first;
  }
  Entry& entry = found->second;
  // Calls could reach the queue in another order than their turns', and wait for each other.
  if (!is_of_stream_ && entry.sequence && entry.sequence->has_open_turn())
    return refuse(
        " has a frame under way, and separate calls have no order; wait for it, or use a stream");
  if (!entry.sequence || entry.sequence->model() != model)
    entry.sequence = std::make_shared<Sequence>(model, sender, entry.frames);
  ++entry.frames;
  entry.last_used = Clock::now();
  std::unique_ptr<Turn> turn = entry.sequence->NextTurn(parameters.sequence_start);
  if (parameters.sequence_end) entries_.erase(found);
  return turn;
}

void SequenceTable::ExpireIdle(double seconds) {
  const MutexLock lock(mutex_);
  for (auto& [key, entry] : entries_) {
    // A frame holds its sequence until it is answered, and that time is not idle.
    if (entry.sequence.use_count() > 1) entry.last_used = Clock::now();
  }
  std::erase_if(entries_,
                [&](const auto& keyed) { return SecondsSince(keyed.second.last_used) > seconds; });
}

void SequenceTable::ReleaseRetiredModels(const ModelRegistry& registry) {
  const MutexLock lock(mutex_);
  for (auto& [key, entry] : entries_) {
    if (entry.sequence && !registry.Offers(entry.sequence->model())) entry.sequence.reset();
  }
}

}  // namespace bevserve::oip
