// How a warp of the strip pool gets its labels and weights: by cp.async, into a ring in shared
// memory, two turns ahead. A turn is up to eight steps of one crossing; most crossings need only
// one.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/detail/cuda/keep_in_register.cuh"
#include "kernels/detail/strips/layout.cuh"

namespace bevserve::gpu {

// All lanes of a warp make one, and call each function together.
template <typename Weight>
class StepRing {
  static constexpr int kTurnsAhead = 2;
  // One more than is in use, so that a copy never lands on steps that a lane may still be reading.
  static constexpr int kEntries = kTurnsAhead + 2;

 public:
  static constexpr int kStepsPerTurn = 8;
  // The most crossings in a chunk. The lanes beyond hold empty ones, which end it.
  static constexpr uint32_t kChunkSize = kWarpSize - kTurnsAhead - 1;

  // Of a lane's four rays, at one depth.
  using Labels = uint2;
  using Weights = std::conditional_t<sizeof(Weight) == 2, uint2, float4>;

  struct alignas(16) Entry {
    std::array<Labels, 4 * kStepsPerTurn> labels;
    std::array<Weights, 4 * kStepsPerTurn> weights;
  };
  struct Memory {
    std::array<Entry, kEntries> entries;
    std::array<uint2, kWarpSize> chunk;
  };

  // A Crossing, as the words that it is kept in. It may have more steps than the turn takes.
  struct Turn {
    uint2 words;

    __device__ Crossing crossing() const {
      Crossing fields;
      memcpy(&fields, &words, sizeof(fields));
      return fields;
    }
    // One comparison, since Crossing::steps is the first word's top byte.
    __device__ bool HasMoreStepsThan(uint32_t steps) const {
      return words.x >= (steps + 1) * kOneStep;
    }
  };

  __device__ StepRing(const uint16_t* labels, const std::byte* weights, Memory& memory) {
    const unsigned lane = threadIdx.x % kWarpSize;
    // With fp16 weights, half of the lanes copy labels and half weights. With fp32, all then copy
    // weights.
    const bool copies_labels = lane < kLabelVectors || sizeof(Weight) == 4;
    const void* source = copies_labels ? static_cast<const void*>(labels) : weights;
    source_ = KeepGlobalPointer(static_cast<const uint4*>(source) + lane % kLabelVectors);
    if constexpr (sizeof(Weight) == 4)
      wide_source_ = KeepGlobalPointer(reinterpret_cast<const uint4*>(weights) + lane);
    memory_ = KeepSharedPointer(&memory);
    lane_ = KeepInRegister(lane);
  }

  // Starts a chunk, of up to `count` crossings. `own` is the one at the lane's index.
  __device__ void Start(uint2 own, uint32_t count) {
    __syncwarp();
    memory_->chunk[lane_] = lane_ < min(count, kChunkSize) ? own : uint2{};
    __syncwarp();
    turns_[0] = {memory_->chunk[0]};
    next_in_chunk_ = &memory_->chunk[1];
    entry_ = 0;
#pragma unroll
    for (int i = 0; i < kTurnsAhead; ++i) {
      Copy(turns_[i], i);
      turns_[i + 1] = After(turns_[i]);
    }
  }

  __device__ Turn turn() const { return turns_[0]; }
  __device__ bool done() const { return !turn().HasMoreStepsThan(0); }

  // Call it once in each turn, before it reads the steps. Those beyond the crossing's last weigh 0.
  __device__ void Wait() const {
    Copy(turns_.back(), (entry_ + kTurnsAhead) % kEntries);
    __pipeline_wait_prior(kTurnsAhead);
    __syncwarp();
  }
  __device__ Labels labels(int step) const {
    return memory_->entries[entry_].labels[4 * step + lane_ % 4];
  }
  __device__ Weights weights(int step) const {
    return memory_->entries[entry_].weights[4 * step + lane_ % 4];
  }

  __device__ void Advance() {
#pragma unroll
    for (int i = 0; i < kTurnsAhead; ++i) turns_[i] = turns_[i + 1];
    turns_.back() = After(turns_.back());
    entry_ = (entry_ + 1) % kEntries;
  }

  // After this the memory may be used for something else.
  __device__ static void Drain() {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

 private:
  static constexpr uint32_t kOneStep = 1 << 24;
  static constexpr unsigned kLabelVectors = sizeof(Entry::labels) / sizeof(uint4);

  __device__ Turn After(Turn turn) {
    if (!turn.HasMoreStepsThan(kStepsPerTurn)) return {*next_in_chunk_++};
    return {{turn.words.x + kStepsPerTurn - kStepsPerTurn * kOneStep, turn.words.y}};
  }

  // Copies 16 bytes, or writes zeros.
  __device__ static void CopyVector([[maybe_unused]] void* to, [[maybe_unused]] const uint4* from,
                                    [[maybe_unused]] bool exists) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::
            "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
        "l"(from), "r"(exists ? 1U : 0U)
        : "memory");
#endif
  }

  __device__ void Copy(Turn turn, unsigned entry) const {
    const uint32_t step = turn.crossing().first_step;
    uint4* to = reinterpret_cast<uint4*>(&memory_->entries[entry]) + lane_;
    if (sizeof(Weight) == 2 || lane_ < kLabelVectors)
      CopyVector(to, source_ + size_t{step} * 2, turn.HasMoreStepsThan(lane_ % kLabelVectors / 2));
    if constexpr (sizeof(Weight) == 4)
      CopyVector(to + kLabelVectors, wide_source_ + size_t{step} * 4,
                 turn.HasMoreStepsThan(lane_ / 4));
    __pipeline_commit();
  }

  const uint4* source_;
  const uint4* wide_source_ = nullptr;
  Memory* memory_;
  unsigned lane_;
  std::array<Turn, kTurnsAhead + 1> turns_;  // the current one first
  const uint2* next_in_chunk_ = nullptr;
  unsigned entry_ = 0;  // the current turn's
};

}  // namespace bevserve::gpu
