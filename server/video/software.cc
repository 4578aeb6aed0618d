#include "server/video/software.h"

#include <dlfcn.h>

#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/core/size_class.h"
#include "server/video/libavcodec/api.h"

namespace bevserve {
namespace {

class SoftwareDecoder final : public VideoDecoder {
 public:
  explicit SoftwareDecoder(const BevVideoPlugin& plugin)
      : plugin_(plugin), decoder_(nullptr, plugin.close) {}

  // After some errors, a context that has only been flushed fails at the next key frame too.
  void Restart() override { decoder_.reset(); }

  absl::Status Finish(const CodedPicture& picture, Nv12Target target) override {
    const DecoderKind& kind = picture.format.decoder;
    // libavcodec counts the pixels of rows that it has padded.
    const int64_t most_pixels = int64_t{kind.coded.width + 64} * kind.coded.height;
    if (!decoder_) decoder_.reset(plugin_.open(kind.codec == VideoCodec::kH265, most_pixels));
    if (!decoder_) return absl::UnimplementedError("libavcodec cannot open this codec");
    const ImageSize size = picture.format.size;
    const BevVideoPicture job{reinterpret_cast<const uint8_t*>(picture.data.data()),
                              picture.data.size(), size.width, size.height, target.pixels};
    const char* error = plugin_.decode(decoder_.get(), &job);
    return error == nullptr ? absl::OkStatus() : Invalid(error);
  }

 private:
  const BevVideoPlugin& plugin_;
  std::unique_ptr<void, void (*)(void*)> decoder_;
};

class SoftwareEngine final : public VideoEngine {
 public:
  explicit SoftwareEngine(const BevVideoPlugin& plugin) : plugin_(plugin) {}

  bool is_on_device() const override { return false; }
  absl::Status Check(const DecoderKind& /*kind*/) const override { return absl::OkStatus(); }
  int64_t default_budget() const override { return 2048 * kMiB; }

  // Each picture has its motion vectors beside it.
  int64_t DecoderBytes(const DecoderKind& kind) const override {
    return kMiB + kind.picture_bytes() * 3 / 2 * (kind.dpb_pictures + 2);
  }

  absl::StatusOr<std::unique_ptr<VideoDecoder>> Open(const CodedPicture& /*key_frame*/,
                                                     Stream& /*stream*/) const override {
    return std::make_unique<SoftwareDecoder>(plugin_);
  }

 private:
  const BevVideoPlugin& plugin_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<VideoEngine>> OpenLibavcodec(
    const std::filesystem::path& plugin_folder) {
  void* library = dlopen((plugin_folder / "libbevserve_video.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "BevGetVideoPlugin1");
  if (entry == nullptr) {
    return absl::NotFoundError(absl::StrCat("the libavcodec plug-in does not load (",
                                            Printable(dlerror()),
                                            "); run scripts/build-video-plugin"));
  }
  return std::make_unique<SoftwareEngine>(
      *reinterpret_cast<decltype(&BevGetVideoPlugin1)>(entry)());
}

}  // namespace bevserve
