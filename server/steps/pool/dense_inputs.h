#pragma once

#include "server/program/program_builder.h"
#include "server/steps/encoded.h"

namespace bevserve {

// Each of these returns `encoded` with one part in the form that every pooling kernel takes, and
// adds no step if it has that form already. If `output` is not null, the result is that output.

// Depth as dense weights, [N,D,H,W], after any softmax.
Encoded SetUpDenseDepth(ProgramBuilder& program, Encoded encoded, const Output* output = nullptr);

// Features as dense [N,H,W,C].
Encoded SetUpDenseFeatures(ProgramBuilder& program, Encoded encoded,
                           const Output* output = nullptr);

// Copies planes in any layout to `to`, where they are dense. Then `buffer` and `form` describe
// those.
void SetUpExtract(ProgramBuilder& program, Buffer& buffer, StridedView& form, PlanarShape shape,
                  Layout layout, Buffer to);

}  // namespace bevserve
