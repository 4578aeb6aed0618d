#include "server/steps/load/tensors.h"

#include <utility>
#include <vector>

#include "server/steps/load/staging.h"

namespace bevserve {
namespace {

// Threads gather a lone frame in pieces of this size, if it has enough of them to be worth waking
// them for. That is quicker, but more work in all, so under load one thread does it.
constexpr int64_t kPieceBytes = 256 << 10;
constexpr int64_t kLeastPiecesForThreads = 4;

struct TensorLoader {
  ExtrasLoader extras;
  InputPlace depth;
  InputPlace features;
  int64_t staging_bytes = 0;

  absl::StatusOr<Loaded> operator()(const LoadContext& context) const {
    const auto& tensors = std::get<TensorInputs>(context.frame.inputs);
    BEV_RETURN_IF_ERROR(context.take_staging(staging_bytes));
    Gather(context, tensors);
    extras.Stage(context);
    BEV_RETURN_IF_ERROR(context.note_progress());
    BEV_RETURN_IF_ERROR(context.stream.Record(context.events.StartOf(Stage::kUpload)));
    BEV_RETURN_IF_ERROR(Upload(context, tensors));
    return Loaded();
  }

  absl::Status Upload(const LoadContext& context, const TensorInputs& tensors) const {
    BEV_RETURN_IF_ERROR(extras.UploadAsync(context));
    // Staged tensors lie the same way on both sides, so one copy takes both.
    if (!tensors.depth.is_shared && !tensors.features.is_shared)
      return UploadAsync(context, depth, 0, Padded(tensors.depth.size()) + tensors.features.size());
    BEV_RETURN_IF_ERROR(UploadAsync(context, depth, 0, tensors.depth.size()));
    return UploadAsync(context, features, 0, tensors.features.size());
  }

  void Gather(const LoadContext& context, const TensorInputs& tensors) const {
    std::vector<std::pair<absl::Cord, std::byte*>> pieces;
    const auto cut = [&](const Payload& payload, Buffer room) {
      for (int64_t at = 0; !payload.is_shared && at < payload.size(); at += kPieceBytes)
        pieces.emplace_back(payload.data.Subcord(at, kPieceBytes), context.memory.At(room + at));
    };
    cut(tensors.depth, depth.host);
    cut(tensors.features, features.host);
    const auto copy = [&](int64_t i) { CopyToArray(pieces[i].first, pieces[i].second); };
    if (context.alone && std::ssize(pieces) >= kLeastPiecesForThreads)
      return context.threads.ParallelFor(std::ssize(pieces), copy);
    for (int64_t i = 0; i < std::ssize(pieces); ++i) copy(i);
  }
};

}  // namespace

Encoded SetUpTensorLoading(ProgramBuilder& program, const TensorInputs& tensors,
                           const ExtrasLoader& extras) {
  const auto reserve = [&](const Payload& payload) {
    return program.ReserveInput(payload.size(), payload.is_shared ? &payload : nullptr);
  };
  const TensorLoader loader{extras, reserve(tensors.depth), reserve(tensors.features),
                            program.staging_bytes()};
  program.SetLoader(loader, /*host_works_first=*/loader.staging_bytes > 0);

  const TensorFormat& format = tensors.format;
  EncodedView form = EncodedView::Dense(
      program.frame().projection.shape, {nullptr, format.depth_dtype},
      {nullptr, format.feature_dtype, program.frame().channels}, format.feature_layout);
  form.depth_is_logits = format.depth_is_logits;
  return {loader.depth.device, loader.features.device, form};
}

}  // namespace bevserve
