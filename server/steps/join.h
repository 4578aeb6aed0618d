#pragma once

#include "server/core/history.h"
#include "server/steps/grids.h"

namespace bevserve {

// The grids that make up a joined one.
struct GridsToJoin {
  Grids grids;  // the current frame's, and then any that were pooled again
  // Set if earlier frames are joined. It then gives their order, and what stands in for a missing
  // one.
  const HistorySettings* history = nullptr;
  Buffer kept;  // under Alignment::kWarp, where each earlier frame left its grid

  int count() const { return history == nullptr ? grids.count : history->frames + 1; }
};

// Enqueues the kernel. `bad_grid` is from FailIfGridIsBad().
absl::Status JoinAsync(const StepContext& step, const JoinJob& job, Buffer bad_grid);

// Copies the current frame's grid to Space::kKept, and returns that place.
Buffer SetUpKeepGrid(ProgramBuilder& program, const Grids& grids);

// Joins the grids in this form, as `output` if that is not null. It adds no step for one grid that
// has the form already.
Buffer SetUpJoin(ProgramBuilder& program, const GridsToJoin& parts, GridForm form,
                 const Output* output = nullptr);

}  // namespace bevserve
