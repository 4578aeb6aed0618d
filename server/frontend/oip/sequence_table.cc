#include "server/frontend/oip/sequence_table.h"

#include "absl/strings/str_cat.h"
#include "common/quote.h"
#include "server/core/failure.h"
#include "server/core/sha256.h"

namespace bevserve::oip {

absl::StatusOr<std::unique_ptr<Turn>> SequenceTable::NextTurn(
    const ModelHandle& model, const CallState& call, const SequenceParameters& parameters) {
  const Sender& sender = call.sender();
  const std::string& id = parameters.id;
  if (id.empty() && !is_of_stream_)
    return std::make_shared<Sequence>(model, sender)->NextTurn(false);

  const auto refuse = [&](std::string_view why) {
    return absl::FailedPreconditionError(absl::StrCat("sequence_id: ", Printable(id), why));
  };
  const std::string key = absl::StrCat(Sha256(call.credentials()), " ", model->name, " ",
                                       parameters.id_is_uuid ? "" : sender.connection, " ", id);
  const MutexLock lock(mutex_);
  auto found = entries_.find(key);
  const bool was_open = found != entries_.end();
  if (!was_open) {
    if (!id.empty() && !parameters.starts) {
      return refuse(
          " has not begun here, or has ended or expired; begin it with sequence_start. "
          "To go on with a sequence after reconnecting, make its id a UUID");
    }
    std::optional<Budget::Charge> place = places_.TryCharge(sender, 1);
    if (!place) return Busy("its --max-sequences, or this client's share of them, are open");
    found = entries_.emplace(key, Entry{*std::move(place)}).first;
  }
  Entry& entry = found->second;
  // Calls could reach the queue in another order than their turns', and wait for each other.
  if (!is_of_stream_ && entry.sequence.has_open_turn())
    return refuse(
        " has a frame under way, and separate calls have no order; wait for it, or use a stream");
  // A proxy may carry several callers on one connection, so this could be a second one. In case it
  // is the first, the refused frame still leaves its gap.
  if (was_open && parameters.starts && !is_of_stream_ && !parameters.id_is_uuid) {
    entry.sequence.NextTurn(model, sender, /*reset=*/false);
    return refuse(
        " is open already, perhaps by another caller; make each sequence's id a UUID. To "
        "begin your own again, send sequence_end first, or the parameter reset_history");
  }
  entry.last_used = Clock::now();
  std::unique_ptr<Turn> turn =
      entry.sequence.NextTurn(model, sender, parameters.starts || parameters.resets_history);
  if (parameters.ends) entries_.erase(found);
  return turn;
}

void SequenceTable::ExpireIdle(double seconds) {
  const MutexLock lock(mutex_);
  for (auto& [key, entry] : entries_) {
    if (entry.sequence.is_held_by_a_frame()) entry.last_used = Clock::now();
  }
  std::erase_if(entries_,
                [&](const auto& keyed) { return SecondsSince(keyed.second.last_used) > seconds; });
}

void SequenceTable::ReleaseRetiredModels(const ModelRegistry& registry) {
  const MutexLock lock(mutex_);
  for (auto& [key, entry] : entries_) entry.sequence.ReleaseIfRetired(registry);
}

}  // namespace bevserve::oip
