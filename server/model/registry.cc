#include "server/model/registry.h"

#include <algorithm>
#include <utility>

namespace bevserve {

ModelRegistry::ModelRegistry(std::vector<Model> models) {
  for (Model& model : models) offered_.push_back(std::make_shared<const Model>(std::move(model)));
}

std::vector<ModelHandle> ModelRegistry::models() const {
  const MutexLock lock(mutex_);
  return offered_;
}

absl::StatusOr<ModelHandle> ModelRegistry::Find(std::string_view name) const {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(offered_, name, &Model::name);
  if (found != offered_.end()) return *found;
  std::vector<std::string_view> names(offered_.size());
  std::ranges::transform(offered_, names.begin(), &Model::name);
  return NoSuchModel(name, names);
}

bool ModelRegistry::Offers(const ModelHandle& model) const {
  const MutexLock lock(mutex_);
  return std::ranges::count(offered_, model) > 0;
}

void ModelRegistry::Replace(std::vector<ModelHandle> models) {
  const MutexLock lock(mutex_);
  for (ModelHandle& old : std::exchange(offered_, std::move(models))) {
    if (std::ranges::count(offered_, old) == 0) retired_.push_back(std::move(old));
  }
}

std::vector<ModelHandle> ModelRegistry::TakeUnused() {
  const MutexLock lock(mutex_);
  std::vector<ModelHandle> unused;
  for (ModelHandle& model : retired_) {
    if (model.use_count() == 1) unused.push_back(std::move(model));
  }
  std::erase(retired_, nullptr);
  return unused;
}

}  // namespace bevserve
