#include "server/runtime/plugins/torch/branches.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "server/runtime/plugins/torch/convolutions.h"

namespace bevserve::runtime {
namespace {

// A branch ends in a prediction. A wider output would cost more to cut out than joining saves.
constexpr int64_t kWidestPrediction = 32;

using Stack = std::vector<const Chain*>;

bool IsPlain(const Chain& chain) {
  return chain.convolution && chain.convolution->sliding.groups == 1 && chain.residual == nullptr;
}

// The convolutions from `first` up to a prediction, or none if they do not lead straight to one.
Stack FollowBranch(const Chain& first, const std::vector<Chain>& chains) {
  Stack stack;
  for (const Chain* chain = &first; chain->convolution && IsPlain(*chain);) {
    stack.push_back(chain);
    const int64_t width = chain->convolution->output[1];
    const auto next = std::ranges::find(chains, chain->output, &Chain::input);
    if (next == chains.end() || !IsPlain(*next) || chain->output->uses().size() != 1 ||
        width != RoundUpChannels(width))
      return width <= kWidestPrediction ? stack : Stack();
    chain = &*next;
  }
  return {};
}

// Equal for stacks that can be joined.
auto Likeness(const Stack& stack) {
  std::vector<std::tuple<Sliding, Activation, Shape>> layers;
  for (const Chain* chain : stack) {
    if (!chain->convolution) continue;
    Shape filters = ShapeOfMaps(chain->convolution->weight.sizes());
    filters[0] = RoundUpChannels(filters[0]);
    layers.emplace_back(chain->convolution->sliding, chain->activation, filters);
  }
  return std::pair(stack.front()->input, layers);
}

Branches Describe(const std::vector<Stack>& stacks) {
  Branches branches{stacks[0][0]->input, stacks[0][0]->output->node()};
  branches.levels.resize(stacks[0].size());
  for (const Stack& stack : stacks) {
    if (stack[0]->output->node()->isBefore(branches.first))
      branches.first = stack[0]->output->node();
    for (size_t level = 0; level < stack.size(); ++level)
      branches.levels[level].push_back(stack[level]->convolution.value_or(Convolution()));
    branches.outputs.push_back(stack.back()->output);
  }
  return branches;
}

}  // namespace

std::vector<Branches> TakeBranches(std::vector<Chain>& chains) {
  std::vector<std::vector<Stack>> families;
  for (const Chain& chain : chains) {
    Stack stack = FollowBranch(chain, chains);
    if (stack.empty()) continue;
    const auto family = std::ranges::find(
        families, Likeness(stack), [](const auto& stacks) { return Likeness(stacks.front()); });
    (family == families.end() ? families.emplace_back() : *family).push_back(std::move(stack));
  }
  std::vector<Branches> found;
  std::set<const torch::jit::Value*> taken;
  for (const std::vector<Stack>& family : families) {
    if (family.size() < 2) continue;
    found.push_back(Describe(family));
    for (const Stack& stack : family) {
      for (const Chain* chain : stack) taken.insert(chain->output);
    }
  }
  std::erase_if(chains, [&](const Chain& chain) { return taken.contains(chain.output); });
  return found;
}

}  // namespace bevserve::runtime
