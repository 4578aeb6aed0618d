#include "server/steps/load/images.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "common/codec/decode.h"
#include "kernels/geometry/resample.h"
#include "server/core/failure.h"
#include "server/steps/flags.h"
#include "server/steps/load/jpeg_checks.h"
#include "server/steps/load/staging.h"
#include "server/steps/resources.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

struct Places {
  ExtrasLoader extras;
  std::vector<InputPlace> images;
  int64_t staging_bytes = 0;
  bool device_is_host = false;
  Buffer image_unwritten;  // a flag
};

// What loading found out, which the shapes alone do not tell.
struct LoadedImages : StepData {
  std::vector<SourceImage> images;
  std::vector<absl::Cord> files;       // that the device may still be reading
  std::unique_ptr<JpegChecks> checks;  // of the files that the device took, if any
  int jpegs_on_device = 0;
  int jpegs_on_host = 0;
};

bool IsFile(const ImageInput& image) {
  return image.encoding == ImageEncoding::kJpeg || image.encoding == ImageEncoding::kPng;
}

bool IsReadInPlace(const ImageInput& image) {
  return image.encoding == ImageEncoding::kRaw && image.payload.is_shared;
}

// One run of the loader.
class ImageLoading {
 public:
  ImageLoading(const Places& places, const LoadContext& context, LoadedImages& loaded)
      : places_(places),
        context_(context),
        inputs_(std::get<ImageInputs>(context.frame.inputs)),
        video_(context.frame.video.get()),
        decoder_(context.is_second_run || video_ != nullptr ? nullptr
                                                            : context.slot.jpeg_decoder.get()),
        loaded_(loaded),
        cameras_(inputs_.images.size()) {}

  absl::StatusOr<Loaded> Run() {
    loaded_.files.resize(cameras_.size());
    if (video_ != nullptr) video_->OpenDecoders(context_.stream);
    for (size_t i = 0; i < cameras_.size(); ++i) BEV_RETURN_IF_ERROR(Blame(i, Inspect(i)));
    if (!DecodeOnDevice()) {
      // The host's decoder either reads the files after all, or says which one is bad and why.
      BEV_RETURN_IF_ERROR(context_.stream.Synchronise());
      loaded_.checks.reset();
      for (Camera& camera : cameras_) camera.on_device = false;
    }
    BEV_RETURN_IF_ERROR(StageOnHost());
    if (video_ != nullptr) BEV_RETURN_IF_ERROR(DecodeVideo());
    BEV_RETURN_IF_ERROR(context_.note_progress());
    BEV_RETURN_IF_ERROR(context_.stream.Record(context_.events.StartOf(Stage::kUpload)));
    BEV_RETURN_IF_ERROR(UploadAll());
    return Loaded{.device_decodes = loaded_.jpegs_on_device > 0};
  }

 private:
  struct Camera {
    std::string_view file;  // empty for raw pixels
    ImageView host_layout;  // what the host would stage
    bool on_device = false;
    bool is_turned = false;  // by its EXIF orientation, which only the host applies
  };

  const std::string& name(size_t camera) const { return context_.frame.rig.cameras[camera].name; }
  bool is_video(size_t camera) const {
    return inputs_.images[camera].encoding == ImageEncoding::kVideo;
  }

  std::string Label(size_t camera) const {
    return absl::StrCat("image of ", CameraLabel(camera, name(camera)), ": ");
  }

  absl::Status Blame(size_t camera, const absl::Status& status) const {
    return status.ok() ? status : Within(Label(camera), status);
  }

  // Chooses the image's decoder and pixel format.
  absl::Status Inspect(size_t index) {
    const ImageInput& image = inputs_.images[index];
    Camera& camera = cameras_[index];
    loaded_.images.push_back(image.decoded);
    camera.host_layout = image.decoded.view;
    camera.on_device = is_video(index) && video_->is_on_device(name(index));
    if (!IsFile(image)) return absl::OkStatus();
    // A file is checked and then decoded, so its client must not be able to change it in between.
    absl::Cord& file = loaded_.files[index];
    file =
        image.payload.is_shared ? absl::Cord(std::string(image.payload.data)) : image.payload.data;
    camera.file = file.Flatten();
    if (IsPng(camera.file) != (image.encoding == ImageEncoding::kPng))
      return Invalid("it is not a ", IsPng(camera.file) ? "JPEG" : "PNG",
                     " file, as its encoding says");
    BEV_ASSIGN_OR_RETURN(const Orientation orientation,
                         Orientation::Choose(camera.file, image.file.orientation));
    camera.is_turned = !orientation.is_upright();
    if (image.encoding == ImageEncoding::kPng || camera.is_turned) return absl::OkStatus();
    const ImageSize size = image.decoded.view.size;
    BEV_ASSIGN_OR_RETURN(const JpegHeader header, ReadJpegHeader(camera.file, size));
    // A GPU converts the colours as it resizes, but on the CPU libjpeg does that more quickly.
    camera.host_layout =
        DecodedView(size, places_.device_is_host ? PixelFormat::kRgb : header.planar_format);
    // nvJPEG takes a file of RGB planes too, and converts it as if it were YCbCr.
    camera.on_device = decoder_ != nullptr && header.is_ordinary && decoder_->Accepts(camera.file);
    return absl::OkStatus();
  }

  // Returns false if the device refused its files.
  bool DecodeOnDevice() {
    if (decoder_ == nullptr) return true;
    const bool planar = std::ranges::none_of(cameras_, [](const Camera& camera) {
      return camera.on_device && camera.host_layout.format == PixelFormat::kRgb;
    });
    std::vector<JpegDecoder::Job> jobs;
    for (size_t i = 0; i < cameras_.size(); ++i) {
      if (!cameras_[i].on_device) continue;
      ImageView& view = loaded_.images[i].view;
      view = planar ? cameras_[i].host_layout : DecodedView(view.size, PixelFormat::kRgb);
      jobs.push_back(
          {cameras_[i].file, view, context_.memory.At<uint8_t>(places_.images[i].device)});
    }
    if (jobs.empty()) return true;
    loaded_.checks = std::make_unique<JpegChecks>(context_.threads, jobs);
    return decoder_->TryDecodeAsync(jobs, context_.stream,
                                    context_.memory.At<int32_t>(places_.image_unwritten));
  }

  absl::Status StageOnHost() {
    std::vector<size_t> staged;  // not video, whose decoder fills its own place
    bool only_extras = !places_.device_is_host;
    for (size_t i = 0; i < cameras_.size(); ++i) {
      if (cameras_[i].on_device || IsReadInPlace(inputs_.images[i])) continue;
      only_extras = false;
      if (!is_video(i)) staged.push_back(i);
      loaded_.images[i].view = cameras_[i].host_layout;
    }
    BEV_RETURN_IF_ERROR(context_.take_staging(only_extras ? places_.extras.staging_bytes()
                                                          : places_.staging_bytes));
    places_.extras.Stage(context_);
    if (staged.empty()) return absl::OkStatus();

    std::vector<absl::Status> outcomes(cameras_.size());
    context_.threads.ParallelFor(std::ssize(staged), [&](int64_t i) {
      outcomes[staged[i]] = CatchOutOfMemory([&] { return StageImage(staged[i]); });
    });
    for (size_t i = 0; i < outcomes.size(); ++i) BEV_RETURN_IF_ERROR(Blame(i, outcomes[i]));
    return absl::OkStatus();
  }

  // Writes at least the rows that the resize will read.
  absl::Status StageImage(size_t index) const {
    const ImageInput& input = inputs_.images[index];
    const SourceImage& image = loaded_.images[index];
    const Camera& camera = cameras_[index];
    const Buffer room = places_.images[index].host;
    auto* pixels = context_.memory.At<uint8_t>(room);
    if (input.encoding == ImageEncoding::kPng || camera.is_turned)
      return DecodeUpright(camera.file, image.view.size, input.file, pixels,
                           context_.note_progress);
    if (input.encoding == ImageEncoding::kJpeg)
      return DecodeJpeg(camera.file, image.view, RowsRead(image, input_size()), pixels,
                        context_.note_progress);
    for (const auto [offset, size] : BytesRead(image, input_size()))
      CopyToArray(input.payload.data.Subcord(offset, size), context_.memory.At(room + offset));
    return absl::OkStatus();
  }

  absl::Status DecodeVideo() const {
    std::vector<VideoTurn::Target> targets;
    for (size_t i = 0; i < cameras_.size(); ++i) {
      const InputPlace& place = places_.images[i];
      const Buffer room = cameras_[i].on_device ? place.device : place.host;
      if (is_video(i)) targets.push_back({name(i), context_.memory.At<uint8_t>(room)});
    }
    return video_->Decode(targets, context_.stream, context_.threads, context_.note_progress);
  }

  absl::Status UploadAll() {
    BEV_RETURN_IF_ERROR(places_.extras.UploadAsync(context_));
    for (size_t i = 0; i < cameras_.size(); ++i) {
      loaded_.images[i].view.pixels = context_.memory.At<uint8_t>(places_.images[i].device);
      if (inputs_.images[i].encoding == ImageEncoding::kJpeg)
        ++(cameras_[i].on_device ? loaded_.jpegs_on_device : loaded_.jpegs_on_host);
      if (cameras_[i].on_device) continue;
      for (const auto [offset, size] : BytesRead(loaded_.images[i], input_size()))
        BEV_RETURN_IF_ERROR(UploadAsync(context_, places_.images[i], offset, size));
    }
    return absl::OkStatus();
  }

  ImageSize input_size() const { return context_.frame.projection.input; }

  const Places& places_;
  const LoadContext& context_;
  const ImageInputs& inputs_;
  VideoTurn* const video_;
  // Null if the host must decode JPEG. Video cannot be loaded again, as the device's check may ask.
  JpegDecoder* const decoder_;
  LoadedImages& loaded_;
  std::vector<Camera> cameras_;
};

// Beside the pixels. Any JPEG may turn out to be progressive, and to need the host.
int64_t MostScratchBytes(const ImageInput& image) {
  if (!IsFile(image)) return 0;
  // It is made contiguous, or copied out of shared memory.
  const int64_t file = image.payload.size();
  const ImageSize size = image.decoded.view.size;
  const int64_t before_turning =
      image.file.orientation == OrientationChoice::kApply ? 3 * size.pixels() : 0;
  return file + before_turning +
         (image.encoding == ImageEncoding::kPng ? kMostPngScratchBytes
                                                : MostJpegScratchBytes(size, file));
}

}  // namespace

const std::vector<SourceImage>& SetUpImageLoading(ProgramBuilder& program,
                                                  const ImageInputs& inputs,
                                                  const ExtrasLoader& extras) {
  Places places{.extras = extras, .device_is_host = program.backend().is_host()};
  const bool has_engines = program.resources().jpeg_engines.ok();
  bool device_may_decode = false;
  for (const ImageInput& image : inputs.images) {
    const ImageView& view = image.decoded.view;
    const bool is_jpeg = image.encoding == ImageEncoding::kJpeg;
    places.images.push_back(
        program.ReserveInput(is_jpeg ? MostDecodedBytes(view.size) : view.bytes(),
                             IsReadInPlace(image) ? &image.payload : nullptr));
    program.ChargeHost(MostScratchBytes(image));
    device_may_decode |= is_jpeg && has_engines;
  }
  places.staging_bytes = program.staging_bytes();
  places.image_unwritten = FailIfSet(
      program, [] { return Fail(Failure::kLoadAgain, "the GPU's JPEG engines skipped an image"); });

  auto& loaded = program.data().Get<LoadedImages>();
  const bool host_works_first = places.staging_bytes > 0 && !device_may_decode;
  program.SetLoader(
      [places = std::move(places), &loaded](const LoadContext& context) {
        return ImageLoading(places, context, loaded).Run();
      },
      host_works_first);
  program.AddHostCheck([&loaded](const FrameContext& /*context*/) {
    const std::unique_ptr<JpegChecks> checks = std::move(loaded.checks);
    if (!checks || checks->AwaitAllWhole()) return absl::OkStatus();
    return Fail(Failure::kLoadAgain, "a JPEG file that the GPU decoded is not flawless");
  });
  program.AddReport([&loaded](const FrameContext& /*done*/, FrameResult& result) {
    result.jpegs_on_device = loaded.jpegs_on_device;
    result.jpegs_on_host = loaded.jpegs_on_host;
    return absl::OkStatus();
  });
  return loaded.images;
}

}  // namespace bevserve
