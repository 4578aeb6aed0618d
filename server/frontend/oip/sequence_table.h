#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/core/mutex.h"
#include "server/core/stages.h"
#include "server/frontend/oip/parameters.h"
#include "server/frontend/rpc/call_state.h"
#include "server/frontend/rpc/client_sequence.h"
#include "server/model/registry.h"

namespace bevserve::oip {

// The sequences that requests name by id: one stream's, or those of all unary calls. Callers often
// choose the same id, so one counts only for the model, the token and the connection that began it.
// A UUID is nobody else's, and so counts on any connection. Thread-safe.
class SequenceTable {
 public:
  // Each sequence takes one of `places`. A stream's frames come in order, so its table may have
  // several of one sequence under way.
  SequenceTable(Budget& places, bool is_of_stream) : places_(places), is_of_stream_(is_of_stream) {}

  // For a model with history. A frame with no id is in its stream's own sequence, or else alone.
  absl::StatusOr<std::unique_ptr<Turn>> NextTurn(const ModelHandle& model, const CallState& call,
                                                 const SequenceParameters& parameters);

  void ExpireIdle(double seconds);
  // Their sequences go on with the new model, and a new history.
  void ReleaseRetiredModels(const ModelRegistry& registry);

 private:
  struct Entry {
    Budget::Charge place;
    ClientSequence sequence;
    Clock::time_point last_used;
  };

  Budget& places_;
  const bool is_of_stream_;
  Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve::oip
