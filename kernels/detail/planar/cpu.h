// Steps that bring an encoder's [N,planes,pixels] outputs into the form that pooling takes.
#pragma once

#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace bevserve::cpu {

// Softmax over the planes, written as fp32 in the same order. Finite for any finite logits.
void Softmax(const void* logits, DType dtype, PlanarShape shape, float* out, ThreadPool& threads);

// Copies `source` into a dense array of this layout, keeping the dtype.
void Extract(StridedView source, PlanarShape shape, Layout layout, void* out, ThreadPool& threads);

bool AllFinite(const void* data, DType dtype, int64_t count);

}  // namespace bevserve::cpu
