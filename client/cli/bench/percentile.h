#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace bevserve::cli {

// The least value that `share` of `values` do not exceed; 0 if there are none.
inline double Percentile(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  const auto rank = std::llround(std::ceil(share * static_cast<double>(values.size()) - 1e-9));
  const auto nth = values.begin() + std::max<int64_t>(rank - 1, 0);
  std::ranges::nth_element(values, nth);
  return *nth;
}

}  // namespace bevserve::cli
