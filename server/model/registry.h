#pragma once

#include <string_view>
#include <vector>

#include "server/core/mutex.h"
#include "server/core/request.h"
#include "server/model/model.h"

namespace bevserve {

// The loaded models that a server offers, and those that it has retired and that frames may still
// use. Thread-safe.
class ModelRegistry {
 public:
  explicit ModelRegistry(std::vector<Model> models);

  // In the order of the configuration.
  std::vector<ModelHandle> models() const;
  // As FindModel().
  absl::StatusOr<ModelHandle> Find(std::string_view name) const;
  bool Offers(const ModelHandle& model) const;

  // Offers these from now on, and retires the others.
  void Replace(std::vector<ModelHandle> models);
  // Gives up the retired models that nothing else holds. Freeing a model can wait for the GPU, so
  // this keeps that off the thread that happens to finish its last frame.
  std::vector<ModelHandle> TakeUnused();

 private:
  mutable Mutex mutex_;
  std::vector<ModelHandle> offered_ ABSL_GUARDED_BY(mutex_);
  std::vector<ModelHandle> retired_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve
