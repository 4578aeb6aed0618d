#pragma once

#include <map>
#include <string>
#include <string_view>

#include "client/cli/drawing/canvas.h"

namespace bevserve::cli {

// The same in every picture. `label` counts from 0.
Rgb ColourOfClass(int label);

// `picture` over its title and a key, which has a swatch and the text for each of these labels.
Canvas WithLegend(const Canvas& picture, std::string_view title,
                  const std::map<int, std::string>& classes);

}  // namespace bevserve::cli
