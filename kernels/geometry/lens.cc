#include "kernels/geometry/lens.h"

#include <cstddef>

#include "kernels/geometry/prepare_lens.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

absl::Status CheckCount(LensModel model, size_t count) {
  const auto refuse = [&](const char* rule) {
    return Invalid("got ", count, " values, but ", rule);
  };
  if (model == LensModel::kPinhole && count != 0) return refuse("a pinhole takes none");
  if (model == LensModel::kPlumbBob && count != 4 && count != 5) {
    return refuse("plumb_bob takes k1 k2 p1 p2 and optionally k3");
  }
  if (model == LensModel::kRationalPolynomial && count != 8) {
    return refuse("rational_polynomial takes k1 k2 p1 p2 k3 k4 k5 k6");
  }
  if (model == LensModel::kEquidistant && count != 4)
    return refuse("equidistant takes k1 k2 k3 k4");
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
  return PrepareLens(model, k);
}

}  // namespace bevserve
