#pragma once

#include <memory>
#include <utility>
#include <vector>

namespace bevserve {

// Owns a few objects, each of a different class that derives from Base. Its holder need not know
// those classes. Not thread-safe.
template <typename Base>
class ByType {
 public:
  // Null if there is none.
  template <typename T>
  T* Find() const {
    for (const std::unique_ptr<Base>& item : items_) {
      if (T* found = dynamic_cast<T*>(item.get())) return found;
    }
    return nullptr;
  }

  // Makes one from the arguments if there is none.
  template <typename T, typename... Arguments>
  T& Get(Arguments&&... arguments) {
    if (T* found = Find<T>()) return *found;
    return static_cast<T&>(
        *items_.emplace_back(std::make_unique<T>(std::forward<Arguments>(arguments)...)));
  }

  const std::vector<std::unique_ptr<Base>>& items() const { return items_; }

 private:
  std::vector<std::unique_ptr<Base>> items_;
};

}  // namespace bevserve
