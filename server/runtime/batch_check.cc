#include "server/runtime/batch_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <format>
#include <limits>
#include <optional>
#include <ranges>
#include <set>

#include "absl/strings/str_join.h"
#include "kernels/detail/cpu/convert.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

// The usual rigs, then up to four frames of six. The largest goes first, so that the others fit in
// the memory that it took.
constexpr std::array kGpuSizes{24, 18, 12, 8, 6, 4, 2, 1};
// A CPU gains nothing from batches, so it serves at the first of these that passes. The others are
// there to compare with, and a healthy network needs only one of them.
constexpr std::array kCpuSizes{1, 2, 4, 6};

// How far two outputs for one sample may differ, as a relative L2 error.
struct Tolerances {
  // With fp16, or on a GPU, where each batch size can get other kernels. In fp16 the ResNet-50
  // example is 4.2e-3 from its fp32 result, so two of its runs may be twice that apart.
  double reduced_precision = 2e-2;
  double fp32_on_cpu = 2e-3;
  // Some networks amplify rounding, as a sharp softmax does. They are allowed this many times
  // their response to rounding noise in the images...
  double times_response = 4;
  // ...up to this many times the usual tolerance.
  double most_widening = 10;
  // Two runs of the same batch differ only if a kernel sums in no fixed order, so by this share of
  // the usual tolerance at most.
  double share_for_repeats = 0.1;
};
constexpr Tolerances kTolerances;

constexpr std::string_view kUseOneSize =
    "Export it in eval mode, with no size fixed by tracing. Or give `batch` one number, the size "
    "that it was exported at, such as `batch: 6`, or 1 for a head; frames then never share a run";

using Values = std::vector<float>;
using RowOutputs = SampleOutputs;
using RowInputs = std::vector<std::vector<std::byte>>;  // for each of the network's inputs

// Values that are NaN in both, or the same infinity, are left out. Any other that is not finite
// makes the error infinite.
double RelativeError(const Values& a, const Values& b) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double x = a[i];
    const double y = b[i];
    if (std::isfinite(x) && std::isfinite(y)) {
      error += (x - y) * (x - y);
      norm += (x * x + y * y) / 2;
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

std::string DescribeError(double error) {
  return std::isinf(error) ? "in where it has NaN or infinity"
                           : std::format("by {:.3g}%", 100 * error);
}

// What the network did at one batch size.
struct Trial {
  int size = 0;
  std::vector<RowOutputs> outputs;  // for synthetic rows 0 to size - 1
  std::string fault;                // empty unless the size is wrong whatever the others give
};

class BatchCheck {
 public:
  BatchCheck(BatchRunner& runner, std::span<const SyntheticInput> inputs)
      : runner_(runner), inputs_(inputs) {}

  // Fails unless both runs agree. The size must have been probed.
  absl::StatusOr<std::vector<RowOutputs>> RunTwice(int size) {
    const std::vector<const RowInputs*> batch = SyntheticBatch(size);
    BEV_ASSIGN_OR_RETURN(std::vector<RowOutputs> first, Run(batch));
    BEV_ASSIGN_OR_RETURN(const std::vector<RowOutputs> second, Run(batch));
    for (size_t i = 0; i < first[0].size(); ++i) {
      const double error = RelativeError(first[0][i], second[0][i]);
      if (error <= kTolerances.share_for_repeats * UsualTolerance()) continue;
      return Invalid("two runs on the same input differ ", DescribeError(error),
                     ", as they do with dropout on; call eval() on the model, and export it again");
    }
    return first;
  }

  // Runs a size that has been probed.
  absl::Status Try(int size) {
    std::vector<const RowInputs*> batch = SyntheticBatch(size);
    Trial trial;
    trial.size = size;
    BEV_ASSIGN_OR_RETURN(trial.outputs, trials_.empty() ? RunTwice(size) : Run(batch));
    if (tolerances_.empty()) BEV_RETURN_IF_ERROR(MeasureTolerances(batch, trial.outputs[0]));
    if (!InspectValues(trial.outputs)) {
      trial.fault = absl::StrCat(
          "at batch size ", size,
          ", an output for a test sample is all NaN or infinity, so cannot be checked");
    } else if (size > 1) {
      // Half of the images again, in the other half of the batch, and beside padding.
      const int kept = (size + 1) / 2;
      std::fill(batch.begin() + kept, batch.end(), nullptr);
      std::ranges::reverse(batch);
      BEV_ASSIGN_OR_RETURN(std::vector<RowOutputs> moved, Run(batch));
      std::ranges::reverse(moved);
      moved.resize(kept);
      if (const std::optional<double> error = Disagreement(trial.outputs, moved)) {
        trial.fault = absl::StrCat("at batch size ", size, ", a sample's output changes ",
                                   DescribeError(*error),
                                   " with its place or the other samples in the batch");
      }
    }
    trials_.insert(std::ranges::upper_bound(trials_, size, {}, &Trial::size), std::move(trial));
    return absl::OkStatus();
  }

  // The sizes that agree with each other, if they are two or more, and most of those that have no
  // fault of their own. A size that tracing fixed spoils each other size in its own way, so sizes
  // that agree are right.
  std::vector<int> Majority() const {
    auto candidates =
        trials_ | std::views::filter([](const Trial& trial) { return trial.fault.empty(); });
    for (const Trial& reference : candidates) {
      std::vector<int> sizes;
      for (const Trial& trial : candidates) {
        if (!Disagreement(reference.outputs, trial.outputs)) sizes.push_back(trial.size);
      }
      if (sizes.size() >= 2 && 2 * std::ssize(sizes) > std::ranges::distance(candidates))
        return sizes;
    }
    return {};
  }

  // The first thing that is wrong, or else empty.
  std::string Fault() const {
    for (const Trial& trial : trials_) {
      if (!trial.fault.empty()) return trial.fault;
      if (const std::optional<double> error = Disagreement(trials_[0].outputs, trial.outputs)) {
        return absl::StrCat("a sample's output differs ", DescribeError(*error),
                            " between batch sizes ", trials_[0].size, " and ", trial.size);
      }
    }
    return "";
  }

  const std::vector<Trial>& trials() const { return trials_; }

  CheckedBatchSizes Accept(std::vector<int> sizes) const {
    const Trial& served = *std::ranges::find(trials_, sizes.front(), &Trial::size);
    CheckedBatchSizes checked{std::move(sizes), {}, served.outputs[0]};
    if (saw_nan_) {
      checked.warnings.emplace_back(
          "its output for a test sample has NaN in it, which the batch check had to leave out");
    }
    return checked;
  }

 private:
  RowInputs MakeRow(size_t index, bool with_rounding_noise) const {
    RowInputs row;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TensorSpec& spec = runner_.inputs()[i];
      Values values = MakeSyntheticRow(inputs_[i], spec, index * inputs_.size() + i);
      if (with_rounding_noise && i == 0) AddRoundingNoise(values);
      cpu::FromFloat(values.data(), std::ssize(values), spec.dtype().value_or(DType::kFloat32),
                     row.emplace_back(spec.bytes()).data());
    }
    return row;
  }

  std::vector<const RowInputs*> SyntheticBatch(size_t size) {
    while (rows_.size() < size) rows_.push_back(MakeRow(rows_.size(), false));
    std::vector<const RowInputs*> batch(size);
    for (size_t row = 0; row < size; ++row) batch[row] = &rows_[row];
    return batch;
  }

  double UsualTolerance() const {
    const auto is_fp16 = [](const TensorSpec& spec) { return spec.element == kBevFloat16; };
    const bool reduced = !runner_.on_host() || std::ranges::any_of(runner_.inputs(), is_fp16) ||
                         std::ranges::any_of(runner_.outputs(), is_fp16);
    return reduced ? kTolerances.reduced_precision : kTolerances.fp32_on_cpu;
  }

  // A null row is padding. An output that is not fp32 or fp16 is empty.
  absl::StatusOr<std::vector<RowOutputs>> Run(std::span<const RowInputs* const> batch) {
    const auto size = static_cast<int>(batch.size());
    Workspace& workspace = runner_.workspace();
    absl::Status status = runner_.ZeroInputsAsync(0, size);
    for (int row = 0; row < size; ++row) {
      for (size_t i = 0; batch[row] != nullptr && i < inputs_.size(); ++i) {
        const std::vector<std::byte>& bytes = (*batch[row])[i];
        status.Update(
            workspace.CopyAsync(runner_.input_row(i, row), bytes.data(), std::ssize(bytes)));
      }
    }
    if (status.ok()) status = runner_.RunAsync(size);
    status.Update(workspace.Wait());
    BEV_RETURN_IF_ERROR(Within(runner_.ErrorPrefix(size), status));

    std::vector<RowOutputs> rows(size, RowOutputs(runner_.outputs().size()));
    for (size_t i = 0; i < runner_.outputs().size(); ++i) {
      const std::optional<DType> dtype = runner_.outputs()[i].dtype();
      if (!dtype) continue;
      const int64_t row_bytes = runner_.outputs()[i].bytes();
      std::vector<std::byte> bytes(size * row_bytes);
      BEV_RETURN_IF_ERROR(
          workspace.CopyAsync(bytes.data(), runner_.output_row(i, 0), std::ssize(bytes)));
      BEV_RETURN_IF_ERROR(workspace.Wait());
      for (int row = 0; row < size; ++row) {
        Values& values = rows[row][i];
        values.resize(row_bytes / SizeOf(*dtype));
        cpu::ToFloat(&bytes[row * row_bytes], *dtype, std::ssize(values), values.data());
      }
    }
    return rows;
  }

  // Runs `batch` again, with rounding noise in the image that gave `first_row`.
  absl::Status MeasureTolerances(std::vector<const RowInputs*> batch, const RowOutputs& first_row) {
    const double usual = UsualTolerance();
    const RowInputs noisy = MakeRow(0, true);
    batch[0] = &noisy;
    BEV_ASSIGN_OR_RETURN(const std::vector<RowOutputs> outputs, Run(batch));
    for (size_t i = 0; i < first_row.size(); ++i) {
      const double response = RelativeError(first_row[i], outputs[0][i]);
      tolerances_.push_back(std::clamp(kTolerances.times_response * response, usual,
                                       kTolerances.most_widening * usual));
    }
    return absl::OkStatus();
  }

  // Notes any NaN, and returns whether every output has something finite to compare.
  bool InspectValues(const std::vector<RowOutputs>& rows) {
    bool comparable = true;
    for (const RowOutputs& row : rows) {
      for (const Values& values : row) {
        saw_nan_ |= std::ranges::any_of(values, [](float x) { return std::isnan(x); });
        comparable &=
            values.empty() || std::ranges::any_of(values, [](float x) { return std::isfinite(x); });
      }
    }
    return comparable;
  }

  // The largest error beyond tolerance, in the rows that both have.
  std::optional<double> Disagreement(const std::vector<RowOutputs>& a,
                                     const std::vector<RowOutputs>& b) const {
    std::optional<double> largest;
    for (size_t row = 0; row < std::min(a.size(), b.size()); ++row) {
      for (size_t i = 0; i < tolerances_.size(); ++i) {
        const double error = RelativeError(a[row][i], b[row][i]);
        if (error > tolerances_[i]) largest = std::max(error, largest.value_or(0));
      }
    }
    return largest;
  }

  BatchRunner& runner_;
  std::span<const SyntheticInput> inputs_;
  std::deque<RowInputs> rows_;      // made as they are needed, and never moved
  std::vector<double> tolerances_;  // for each output
  std::vector<Trial> trials_;       // by ascending size
  bool saw_nan_ = false;
};

absl::StatusOr<CheckedBatchSizes> CheckList(BatchRunner& runner, BatchCheck& check,
                                            const std::set<int, std::greater<>>& sizes) {
  for (const int size : sizes) BEV_RETURN_IF_ERROR(runner.Probe(size));
  for (const int size : sizes) BEV_RETURN_IF_ERROR(check.Try(size));
  const std::string fault = check.Fault();
  if (fault.empty()) return check.Accept({sizes.rbegin(), sizes.rend()});
  const std::vector<int> right = check.Majority();
  if (right.empty()) return Invalid("batch: ", fault, ". ", kUseOneSize);
  return Invalid("batch: ", fault, ". Give the sizes that agree, `batch: [",
                 absl::StrJoin(right, ", "), "]`");
}

// Sets `failure` to the error of the first size that does not run, if there is one.
absl::Status TryDefaults(BatchRunner& runner, BatchCheck& check, absl::Status& failure) {
  if (runner.on_host()) {
    for (const int size : kCpuSizes) {
      const absl::Status probed = runner.Probe(size);
      failure.Update(probed.ok() ? check.Try(size) : probed);
      if (!check.Majority().empty()) break;
    }
    return absl::OkStatus();
  }
  for (const int size : kGpuSizes) failure.Update(runner.Probe(size));
  // A failure after the probe, as of a CUDA graph's capture, can leave the stream unusable, so it
  // ends the check.
  for (const int size : kGpuSizes) {
    if (runner.Probe(size).ok()) BEV_RETURN_IF_ERROR(check.Try(size));
  }
  return absl::OkStatus();
}

absl::StatusOr<CheckedBatchSizes> CheckDefaults(BatchRunner& runner, BatchCheck& check) {
  absl::Status failure;
  BEV_RETURN_IF_ERROR(TryDefaults(runner, check, failure));
  const std::vector<Trial>& trials = check.trials();
  if (trials.empty()) return failure;
  std::vector<int> right = check.Majority();
  const bool runs_at_one_size = trials.size() == 1;
  if (runs_at_one_size && trials[0].size == 1) right = {1};
  if (right.empty() && runs_at_one_size) {
    return Invalid("of the default batch sizes it runs only at ", trials[0].size,
                   ". Give `batch` the size that it was exported at, such as `batch: ",
                   trials[0].size, "`. It fails ", failure.message());
  }
  if (right.empty()) {
    return Invalid(check.Fault(), ", and the server cannot tell which batch size is right. ",
                   kUseOneSize);
  }
  if (runner.on_host()) right.erase(right.begin() + 1, right.end());
  CheckedBatchSizes checked = check.Accept(right);
  if (runner.on_host() ? right[0] != kCpuSizes[0] : right.size() != kGpuSizes.size()) {
    const std::string fault = check.Fault();
    checked.warnings.push_back(absl::StrCat("it will run only in batches of ",
                                            absl::StrJoin(right, ", "), ", because ",
                                            fault.empty() ? failure.message() : fault));
  }
  return checked;
}

}  // namespace

int RowsForBatchCheck(std::span<const int> requested, bool on_host) {
  if (!requested.empty()) return std::ranges::max(requested);
  return on_host ? std::ranges::max(kCpuSizes) : std::ranges::max(kGpuSizes);
}

absl::StatusOr<CheckedBatchSizes> ChooseBatchSizes(BatchRunner& runner,
                                                   std::span<const SyntheticInput> inputs,
                                                   std::span<const int> requested) {
  const std::set<int, std::greater<>> sizes(requested.begin(), requested.end());
  BatchCheck check(runner, inputs);
  if (sizes.size() == 1) {
    BEV_RETURN_IF_ERROR(runner.Probe(requested[0]));
    BEV_ASSIGN_OR_RETURN(std::vector<RowOutputs> outputs, check.RunTwice(requested[0]));
    return CheckedBatchSizes{{requested[0]}, {}, std::move(outputs[0])};
  }
  return sizes.empty() ? CheckDefaults(runner, check) : CheckList(runner, check, sizes);
}

}  // namespace bevserve
