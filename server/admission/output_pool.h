#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/core/budget.h"
#include "server/device/backend.h"
#include "server/device/buffer_cache.h"

namespace bevserve {

class OutputPool;

// A share of the pool's budget, which becomes a buffer when a lane needs one. Move-only. Keeps the
// pool alive.
class OutputLease {
 public:
  OutputLease(OutputLease&&) noexcept = default;
  OutputLease& operator=(OutputLease&&) = delete;
  ~OutputLease();

  // Call once. Allocates only if the pool has no idle buffer of this size; may then be slow.
  absl::StatusOr<std::byte*> Acquire();

  // The acquired buffer, without a copy. The lease ends when the last copy of the Cord does.
  absl::Cord IntoCord() &&;

 private:
  friend class OutputPool;
  OutputLease(std::shared_ptr<OutputPool> pool, int64_t bytes, Budget::Charge charge)
      : pool_(std::move(pool)), bytes_(bytes), charge_(std::move(charge)) {}

  std::shared_ptr<OutputPool> pool_;
  int64_t bytes_;
  Budget::Charge charge_;
  HostBuffer buffer_{nullptr, nullptr};
};

// Pinned buffers for replies, apart from the lanes so that a slow reader never holds a lane.
// Neither the bytes reserved nor the bytes allocated ever pass the budget. Thread-safe; hold it in
// a shared_ptr.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  struct Stats {
    int64_t reserved_bytes = 0;
    int64_t allocated_bytes = 0;
    int64_t allocations = 0;
  };

  // `backend` must last until the last Acquire(). `on_release` runs after each lease ends, on the
  // thread that ended it, with no lock held.
  OutputPool(Backend& backend, int64_t budget, std::function<void()> on_release)
      : buffers_(backend), budget_(budget), reserved_(budget), on_release_(std::move(on_release)) {}

  // What leases of these sizes take from the budget.
  static int64_t Cost(std::span<const int64_t> sizes);

  // A lease for each size, or none at all if they do not all fit now. Never waits or allocates.
  std::vector<OutputLease> TryReserve(std::span<const int64_t> sizes, const Sender& sender = {});

  BufferCache& buffers() { return buffers_; }
  Stats stats() const;

 private:
  friend class OutputLease;

  BufferCache buffers_;
  const int64_t budget_;
  Budget reserved_;
  const std::function<void()> on_release_;
};

}  // namespace bevserve
