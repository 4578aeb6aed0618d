#pragma once

#include <cstdint>

#include "server/steps/encoded.h"
#include "server/steps/grids.h"
#include "server/steps/pool/frame_plan.h"

namespace bevserve {

// Whether the time to build a plan counts, or later frames are expected to use it again.
enum class PlanUse : uint8_t { kOnce, kRepeatedly };

// The frame's projection, with stand-ins for its missing cameras. No earlier frame's is larger.
Projection WidestProjection(const Frame& frame);

// The quicker one. It depends on neither the cache nor a missing camera, so that a frame always
// gets the same bytes, and what it keeps always has the same form.
PoolKernel ChoosePoolKernel(const ProgramBuilder& program, const EncodedView& inputs, PlanUse use);

// Depth and features in a form that the frame's kernel takes, and the flags that it sets.
struct PoolInputs {
  Encoded encoded;
  Buffer bad_depth;
  Buffer bad_features;
  Buffer bad_grid;

  Buffer ReserveScratch(ProgramBuilder& program, const Projection& projection,
                        PoolKernel kernel) const;
  // BEVPool v2: sums depth x feature into each cell of `grid`. `memory` holds the inputs.
  absl::Status PoolAsync(const StepContext& step, const PoolPlan& plan, const FrameMemory& memory,
                         GridView grid, Buffer scratch) const;
};

// Chooses the kernel, and makes sure that NaN in the inputs fails the frame. `will_pool` is false
// if no grid is wanted.
PoolInputs SetUpPoolInputs(ProgramBuilder& program, FramePlan& plan, const Encoded& encoded,
                           PlanUse use, bool will_pool);

// Pools into the first of `grids`.
void SetUpPool(ProgramBuilder& program, const FramePlan& plan, const PoolInputs& inputs,
               const Grids& grids);

}  // namespace bevserve
