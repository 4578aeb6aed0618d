#include "server/video/nvdec.h"

#include <array>
#include <utility>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"

// The loader would print to stderr.
#define FFNV_LOG_FUNC(context, ...) static_cast<void>(context)
#define FFNV_DEBUG_LOG_FUNC(context, ...)
#include <ffnvcodec/dynlink_loader.h>

namespace bevserve {
namespace {

using Cuvid = std::shared_ptr<const CuvidFunctions>;

cudaVideoCodec CuvidCodec(VideoCodec codec) {
  return codec == VideoCodec::kH264 ? cudaVideoCodec_H264 : cudaVideoCodec_HEVC;
}

absl::Status CuvidStatus(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  // The driver's codes are the runtime's.
  const auto error = static_cast<cudaError_t>(result);
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInvalidArgument,
          absl::StrCat("NVDEC failed at ", doing, ": ", cudaGetErrorString(error))};
}

// NVIDIA's parser reads a packet, and calls back with the picture's parameters for the hardware.
// With no reordering, the picture can be used as soon as it is decoded.
class NvdecDecoder final : public VideoDecoder {
 public:
  NvdecDecoder(Cuvid cuvid, int gpu, DecoderKind kind, gpu::Event copied)
      : cuvid_(std::move(cuvid)), gpu_(gpu), kind_(kind), copied_(std::move(copied)) {}
  NvdecDecoder(const NvdecDecoder&) = delete;
  NvdecDecoder& operator=(const NvdecDecoder&) = delete;

  ~NvdecDecoder() override {
    Restart();
    static_cast<void>(cudaSetDevice(gpu_));
    DestroySurfaces();
  }

  void Restart() override {
    if (parser_ != nullptr) cuvid_->cuvidDestroyVideoParser(std::exchange(parser_, nullptr));
  }

  absl::Status Start(const CodedPicture& picture) override {
    BEV_RETURN_IF_CUDA_ERROR(cudaSetDevice(gpu_), "choosing the GPU");
    if (parser_ == nullptr) BEV_RETURN_IF_ERROR(CreateParser());
    CUVIDSOURCEDATAPACKET packet{CUVID_PKT_ENDOFPICTURE, picture.data.size(),
                                 reinterpret_cast<const unsigned char*>(picture.data.data())};
    surface_ = Invalid("NVDEC found no picture in it");
    const CUresult parsed = cuvid_->cuvidParseVideoData(parser_, &packet);
    BEV_RETURN_IF_ERROR(surface_.status());
    return CuvidStatus(parsed, "parsing it");
  }

  // Mapping waits for the hardware, and has `stream` write the decoder's one output surface.
  absl::Status Finish(const CodedPicture& picture, Nv12Target target) override {
    cudaStream_t stream = target.stream.cuda_stream();
    BEV_RETURN_IF_CUDA_ERROR(cudaStreamWaitEvent(stream, copied_.get()), "ordering a picture");
    CUVIDPROCPARAMS how{.progressive_frame = 1, .output_stream = stream};
    unsigned long long mapped = 0;  // NOLINT(google-runtime-int): as the library has it
    unsigned int pitch = 0;
    BEV_RETURN_IF_ERROR(CuvidStatus(
        cuvid_->cuvidMapVideoFrame(decoder_, *surface_, &mapped, &pitch, &how), "mapping it"));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's pointers are integers
    const auto* pixels = reinterpret_cast<const uint8_t*>(mapped);
    absl::Status status = CopyAsync(pixels, pitch, picture.format, target);
    status.Update(gpu::ToStatus(cudaEventRecord(copied_.get(), stream), "ordering a picture"));
    status.Update(CheckDecoded(*surface_));
    status.Update(CuvidStatus(cuvid_->cuvidUnmapVideoFrame(decoder_, mapped), "unmapping it"));
    return status;
  }

 private:
  absl::Status CreateParser() {
    CUVIDPARSERPARAMS options{.CodecType = CuvidCodec(kind_.codec),
                              .ulMaxNumDecodeSurfaces = 1,  // until the first callback
                              .pUserData = this};
    options.pfnSequenceCallback = [](void* self, CUVIDEOFORMAT* format) {
      NvdecDecoder& decoder = *static_cast<NvdecDecoder*>(self);
      const absl::Status status = decoder.MakeSurfaces(*format);
      if (!status.ok()) decoder.surface_ = status;
      return status.ok() ? decoder.surfaces_ : 0;
    };
    options.pfnDecodePicture = [](void* self, CUVIDPICPARAMS* picture) {
      NvdecDecoder& decoder = *static_cast<NvdecDecoder*>(self);
      decoder.surface_ = decoder.StartDecoding(*picture);
      return decoder.surface_.ok() ? 1 : 0;
    };
    return CuvidStatus(cuvid_->cuvidCreateVideoParser(&parser_, &options), "making a parser");
  }

  absl::Status MakeSurfaces(const CUVIDEOFORMAT& format) {
    const auto width = static_cast<tcu_ulong>(format.coded_width);
    const auto height = static_cast<tcu_ulong>(format.coded_height);
    // NVIDIA's parser may round the size up to a whole block.
    const auto is_near = [](tcu_ulong coded, tcu_ulong least) { return coded - least < 64; };
    if (!is_near(width, kind_.coded.width) || !is_near(height, kind_.coded.height) ||
        format.chroma_format != cudaVideoChromaFormat_420 || format.bit_depth_luma_minus8 != 0)
      return Invalid("NVDEC reads another format in its SPS");
    const ImageSize size{static_cast<int>(width), static_cast<int>(height)};
    if (size == surface_size_ && std::cmp_greater_equal(surfaces_, format.min_num_decode_surfaces))
      return absl::OkStatus();
    DestroySurfaces();
    CUVIDDECODECREATEINFO options{.ulWidth = width,
                                  .ulHeight = height,
                                  .ulNumDecodeSurfaces = format.min_num_decode_surfaces,
                                  .CodecType = format.codec,
                                  .ChromaFormat = cudaVideoChromaFormat_420,
                                  .ulCreationFlags = cudaVideoCreate_PreferCUVID,
                                  .OutputFormat = cudaVideoSurfaceFormat_NV12,
                                  .ulTargetWidth = width,
                                  .ulTargetHeight = height,
                                  .ulNumOutputSurfaces = 1};
    CUvideodecoder made = nullptr;
    BEV_RETURN_IF_ERROR(
        CuvidStatus(cuvid_->cuvidCreateDecoder(&made, &options), "making a decoder"));
    decoder_ = made;
    surface_size_ = size;
    surfaces_ = format.min_num_decode_surfaces;
    return absl::OkStatus();
  }

  void DestroySurfaces() {
    if (decoder_ == nullptr) return;
    static_cast<void>(cudaEventSynchronize(copied_.get()));
    cuvid_->cuvidDestroyDecoder(std::exchange(decoder_, nullptr));
    surfaces_ = 0;
  }

  absl::StatusOr<int> StartDecoding(CUVIDPICPARAMS& picture) const {
    if (decoder_ == nullptr) return surface_;
    BEV_RETURN_IF_ERROR(CuvidStatus(cuvid_->cuvidDecodePicture(decoder_, &picture), "decoding it"));
    return picture.CurrPicIdx;
  }

  absl::Status CopyAsync(const uint8_t* from, int64_t pitch, const VideoFormat& format,
                         Nv12Target target) const {
    if (target.pixels == nullptr) return absl::OkStatus();
    const auto [width, height] = format.size;
    const auto copy = [&](int64_t to_row, int64_t from_row, int rows) {
      return cudaMemcpy2DAsync(target.pixels + to_row * width, width,
                               from + from_row * pitch + format.left, pitch, width, rows,
                               cudaMemcpyDeviceToDevice, target.stream.cuda_stream());
    };
    BEV_RETURN_IF_CUDA_ERROR(copy(0, format.top, height), "copying a picture");
    return gpu::ToStatus(copy(height, surface_size_.height + format.top / 2, height / 2),
                         "copying a picture");
  }

  absl::Status CheckDecoded(int surface) const {
    CUVIDGETDECODESTATUS report{};
    const auto ask = [&] {
      return CuvidStatus(cuvid_->cuvidGetDecodeStatus(decoder_, surface, &report), "checking it");
    };
    BEV_RETURN_IF_ERROR(ask());
    if (report.decodeStatus < cuvidDecodeStatus_Success) {
      BEV_RETURN_IF_ERROR(gpu::Wait(copied_));
      BEV_RETURN_IF_ERROR(ask());
    }
    if (report.decodeStatus == cuvidDecodeStatus_Success) return absl::OkStatus();
    return Invalid("NVDEC found it damaged or cut short");
  }

  const Cuvid cuvid_;
  const int gpu_;
  const DecoderKind kind_;
  const gpu::Event copied_;  // the output surface is free again
  CUvideoparser parser_ = nullptr;
  CUvideodecoder decoder_ = nullptr;
  ImageSize surface_size_;
  int surfaces_ = 0;
  absl::StatusOr<int> surface_;  // that the present packet is being decoded into
};

class NvdecEngine final : public VideoEngine {
 public:
  using Capabilities = std::array<CUVIDDECODECAPS, 2>;  // by VideoCodec

  NvdecEngine(Cuvid cuvid, int gpu, int64_t gpu_bytes, const Capabilities& capabilities)
      : cuvid_(std::move(cuvid)), gpu_(gpu), gpu_bytes_(gpu_bytes), capabilities_(capabilities) {}

  bool is_on_device() const override { return true; }

  absl::Status Check(const DecoderKind& kind) const override {
    const CUVIDDECODECAPS& can = capabilities_[static_cast<size_t>(kind.codec)];
    const auto [width, height] = kind.coded;
    if (can.bIsSupported != 0 && std::cmp_greater_equal(width, can.nMinWidth) &&
        std::cmp_greater_equal(height, can.nMinHeight) &&
        std::cmp_less_equal(width, can.nMaxWidth) && std::cmp_less_equal(height, can.nMaxHeight) &&
        kind.coded.pixels() / 256 <= can.nMaxMBCount)
      return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("NVDEC takes this codec from ", can.nMinWidth, "x", can.nMinHeight, " to ",
                     can.nMaxWidth, "x", can.nMaxHeight, " pixels, not ", width, "x", height));
  }

  // For 1600 x 900 on an H100, H.265 took 40 MiB with a DPB of three, and H.264 19 with one of two.
  int64_t DecoderBytes(const DecoderKind& kind) const override {
    const int pictures = 2 * kind.dpb_pictures + (kind.codec == VideoCodec::kH265 ? 11 : 4);
    return 5 * kMiB + kind.picture_bytes() * pictures;
  }

  int64_t default_budget() const override { return gpu_bytes_ / 4; }

  absl::StatusOr<std::unique_ptr<VideoDecoder>> Open(const CodedPicture& key_frame,
                                                     Stream& stream) const override {
    BEV_ASSIGN_OR_RETURN(gpu::Event copied, gpu::MakeEvent());
    auto decoder =
        std::make_unique<NvdecDecoder>(cuvid_, gpu_, key_frame.format.decoder, std::move(copied));
    // Only the parser knows how many surfaces to make.
    BEV_RETURN_IF_ERROR(decoder->Start(key_frame));
    BEV_RETURN_IF_ERROR(decoder->Finish(key_frame, {nullptr, stream}));
    return decoder;
  }

 private:
  const Cuvid cuvid_;
  const int gpu_;
  const int64_t gpu_bytes_;
  const Capabilities capabilities_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<VideoEngine>> OpenNvdec(const Backend& backend) {
  if (!backend.runs_cuda()) return absl::NotFoundError("there is no GPU");
  CuvidFunctions* functions = nullptr;
  if (cuvid_load_functions(&functions, nullptr) != 0 || functions->cuvidGetDecoderCaps == nullptr) {
    return absl::NotFoundError(
        "libnvcuvid.so.1 does not load; a container needs the driver capability `video`");
  }
  Cuvid cuvid(functions, std::free);  // the library stays loaded
  BEV_RETURN_IF_ERROR(backend.BindThread());
  int gpu = 0;
  size_t free_bytes = 0;
  size_t gpu_bytes = 0;
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDevice(&gpu), "finding the GPU");
  BEV_RETURN_IF_CUDA_ERROR(cudaMemGetInfo(&free_bytes, &gpu_bytes), "measuring the GPU's memory");
  NvdecEngine::Capabilities capabilities{};
  for (const VideoCodec codec : {VideoCodec::kH264, VideoCodec::kH265}) {
    CUVIDDECODECAPS& can = capabilities[static_cast<size_t>(codec)];
    can = {.eCodecType = CuvidCodec(codec), .eChromaFormat = cudaVideoChromaFormat_420};
    BEV_RETURN_IF_ERROR(CuvidStatus(cuvid->cuvidGetDecoderCaps(&can), "listing its codecs"));
  }
  if (capabilities[0].bIsSupported == 0) return absl::NotFoundError("the GPU has no NVDEC unit");
  return std::make_unique<NvdecEngine>(std::move(cuvid), gpu, gpu_bytes, capabilities);
}

}  // namespace bevserve
