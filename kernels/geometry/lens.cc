#include "kernels/geometry/lens.h"

#include <algorithm>
#include <cstddef>

#include "kernels/status_macros.h"

namespace bevserve {
namespace {

constexpr double kMaxFisheyeAngle = 89 * M_PI / 180;
constexpr double kMaxPerspectiveRadius = 4;  // 76 degrees off the axis

using Coefficients = std::array<double, 8>;

// Where a polynomial changes sign in (0, limit), ascending; each value is just below its root.
// The polynomial is monotonic between the roots of its derivative, so none is missed.
std::vector<double> SignChanges(const Coefficients& polynomial, double limit) {
  std::vector<double> roots;
  std::array<Coefficients, 7> derivatives{polynomial};
  for (size_t order = 1; order < derivatives.size(); ++order) {
    for (size_t i = 1; i < polynomial.size(); ++i) {
      derivatives[order][i - 1] = static_cast<double>(i) * derivatives[order - 1][i];
    }
  }
  for (size_t order = derivatives.size(); order-- > 0;) {
    const auto positive = [&](double s) {
      return lens_internal::Polynomial(derivatives[order], s).value > 0;
    };
    std::vector<double> ends = std::exchange(roots, {});
    ends.push_back(limit);
    double start = 0;
    for (const double end : ends) {
      if (const bool at_start = positive(start); at_start != positive(end)) {
        double low = start;
        double high = end;
        for (int step = 0; step < 40; ++step) {
          const double middle = (low + high) / 2;
          (positive(middle) == at_start ? low : high) = middle;
        }
        roots.push_back(low);
      }
      start = end;
    }
  }
  return roots;
}

// Ends the curve at `limit`, or where it first turns back or has a pole.
void FindRisingPart(RadialCurve& curve, double limit) {
  Coefficients slope{};  // the numerator of the curve's derivative, in r^2
  Coefficients denominator{};
  for (size_t j = 0; j < curve.denominator.size(); ++j) {
    denominator[j] = curve.denominator[j];
    for (size_t i = 0; i < curve.numerator.size(); ++i) {
      const double factor = 1 + 2 * (static_cast<double>(i) - static_cast<double>(j));
      slope[i + j] += factor * curve.numerator[i] * curve.denominator[j];
    }
  }
  double end = limit * limit;
  for (const Coefficients& polynomial : {slope, denominator}) {
    const std::vector<double> roots = SignChanges(polynomial, end);
    if (!roots.empty()) end = roots.front() * (1 - 1e-12);
  }
  curve.max_input = std::sqrt(end);
  curve.max_output = lens_internal::Evaluate(curve, curve.max_input).value;
}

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
  Coefficients k{};
  for (size_t i = 0; i < coefficients.size(); ++i) {
    if (!std::isfinite(coefficients[i])) {
      return Invalid("value ", i, " is ", coefficients[i], "; every value must be finite");
    }
    k[i] = coefficients[i];
  }
  Lens lens;
  lens.model = model;
  if (model == LensModel::kEquidistant) {
    lens.radial.numerator = {1, k[0], k[1], k[2], k[3]};
    FindRisingPart(lens.radial, kMaxFisheyeAngle);
  } else if (model != LensModel::kPinhole) {
    lens.radial.numerator = {1, k[0], k[1], k[4], 0};
    lens.radial.denominator = {1, k[5], k[6], k[7]};
    lens.p1 = k[2];
    lens.p2 = k[3];
    FindRisingPart(lens.radial, kMaxPerspectiveRadius);
  }
  return lens;
}

}  // namespace bevserve
