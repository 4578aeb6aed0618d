#pragma once

#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve {

// Depth and features as an encoder leaves them: in any layout, and as logits or as weights.
struct EncodedView {
  StridedView depth;
  bool depth_is_logits = false;
  StridedView features;
  int channels = 0;
  float depth_threshold = kNoThreshold;  // as in DepthView; it applies after any softmax

  // For dense weights, and dense features with channels last.
  DepthView dense_depth() const { return {depth.data, depth.dtype, depth_threshold}; }
  FeatureView dense_features() const { return {features.data, features.dtype, channels}; }

  static EncodedView Dense(FrustumShape shape, DepthView weights, FeatureView values,
                           Layout feature_layout = Layout::kChannelsLast) {
    const auto strides = [&](int planes, Layout layout) {
      return StridesOf({shape.cameras, planes, shape.pixels()}, layout);
    };
    return {{weights.data, weights.dtype, strides(shape.depths, Layout::kChannelsFirst)},
            false,
            {values.data, values.dtype, strides(values.channels, feature_layout)},
            values.channels,
            weights.threshold};
  }
};

}  // namespace bevserve
