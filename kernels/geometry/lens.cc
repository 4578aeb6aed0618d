#include "kernels/geometry/lens.h"

#include <algorithm>
#include <cstddef>

#include "kernels/geometry/prepare_lens.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

absl::Status CheckCount(LensModel model, size_t count) {
  const auto require = [&](std::initializer_list<size_t> counts, const char* rule) {
    if (std::ranges::find(counts, count) != counts.end()) return absl::OkStatus();
    return Invalid("got ", count, " values, but ", rule);
  };
  switch (model) {
    case LensModel::kPinhole:
      return require({0}, "a pinhole takes none");
    case LensModel::kPlumbBob:
      return require({4, 5}, "plumb_bob takes k1 k2 p1 p2 and optionally k3");
    case LensModel::kRationalPolynomial:
      return require({8, 12, 14},
                     "rational_polynomial takes k1 k2 p1 p2 k3 k4 k5 k6, optionally s1 s2 s3 s4, "
                     "and after those optionally tau_x tau_y");
    case LensModel::kEquidistant:
      return require({4}, "equidistant takes k1 k2 k3 k4");
    case LensModel::kUnified:
      return require({1, 5}, "unified takes xi and optionally k1 k2 p1 p2");
    case LensModel::kDoubleSphere:
      return require({2}, "double_sphere takes xi alpha");
    case LensModel::kRadialPolynomial:
      return require({1, 2, 3, 4, 5, 6}, "radial_polynomial takes k1 and optionally k2 to k6");
    case LensModel::kFTheta:
      return require({1, 2, 3, 4, 5, 6}, "ftheta takes c1 and optionally c2 to c6");
  }
  return Invalid("there is no lens model ", static_cast<int>(model));
}

absl::Status CheckValues(LensModel model, const LensCoefficients& k) {
  if (model == LensModel::kUnified && k[0] < 0)
    return Invalid("xi is ", k[0], ", but the unified model needs at least 0; xi comes first");
  if (model == LensModel::kDoubleSphere && (std::abs(k[0]) > 1 || k[1] < 0 || k[1] > 1)) {
    return Invalid("xi is ", k[0], " and alpha is ", k[1],
                   ", but double_sphere needs xi from -1 to 1, and then alpha from 0 to 1");
  }
  if ((model == LensModel::kRadialPolynomial || model == LensModel::kFTheta) && k[0] <= 0) {
    return Invalid("the first value is ", k[0],
                   ", but it is the linear term and must be above 0; leave out the constant term");
  }
  if (std::max(std::abs(k[12]), std::abs(k[13])) >= M_PI / 2)
    return Invalid("the sensor's tilt is ", k[12], " and ", k[13], "; give it in radians");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Lens> MakeLens(LensModel model, const std::vector<double>& coefficients) {
  BEV_RETURN_IF_ERROR(CheckCount(model, coefficients.size()));
  LensCoefficients k{};
  for (size_t i = 0; i < coefficients.size(); ++i) {
    if (!std::isfinite(coefficients[i])) {
      return Invalid("value ", i, " is ", coefficients[i], "; every value must be finite");
    }
    k[i] = coefficients[i];
  }
  BEV_RETURN_IF_ERROR(CheckValues(model, k));
  return PrepareLens(model, k);
}

}  // namespace bevserve
