#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace bevserve {

// A queue with round-robin at several levels. An item is pushed under a path of keys, such as its
// host and then its connection. The hosts take turns, as do each host's connections, and items with
// the same path keep their order. Every path must have the same length. Not thread-safe.
template <typename Item>
class FairQueue {
 public:
  void Push(std::initializer_list<std::string_view> path, Item item) {
    Node* node = &root_;
    for (const std::string_view key : path) {
      const auto found = std::ranges::find(node->children, key, &Node::key);
      node =
          found == node->children.end() ? &node->children.emplace_back(std::string(key)) : &*found;
    }
    node->items.push_back(std::move(item));
    ++size_;
  }

  // Offers `accept` the first item of each path, in turn, and removes the first that it accepts.
  // The paths that were passed over keep their place.
  template <typename Accept>
  std::optional<Item> PopFirst(Accept accept) {
    std::optional<Item> item = PopFrom(root_, accept);
    if (item) --size_;
    return item;
  }

  int64_t size() const { return size_; }

 private:
  struct Node {
    std::string key;
    std::list<Node> children;  // in the order of their turns
    std::list<Item> items;     // only at the end of a path
  };

  template <typename Accept>
  static std::optional<Item> PopFrom(Node& node, Accept& accept) {
    if (!node.items.empty() && accept(node.items.front())) {
      std::optional<Item> item(std::move(node.items.front()));
      node.items.pop_front();
      return item;
    }
    for (auto child = node.children.begin(); child != node.children.end(); ++child) {
      std::optional<Item> item = PopFrom(*child, accept);
      if (!item) continue;
      if (child->items.empty() && child->children.empty()) {
        node.children.erase(child);
      } else {
        node.children.splice(node.children.end(), node.children, child);
      }
      return item;
    }
    return std::nullopt;
  }

  Node root_;
  int64_t size_ = 0;
};

}  // namespace bevserve
