// Decodes video on the CPU. It is a plug-in since libavcodec brings many other libraries with it.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavutil/imgutils.h>
}

#include <cstring>
#include <memory>

#include "server/video/libavcodec/api.h"

namespace {

template <typename T, void (*kFree)(T**)>
using Owned = std::unique_ptr<T, decltype([](T* object) { kFree(&object); })>;

// libavcodec does not notice that an H.265 picture's last slices are missing, and leaves whatever
// was in its buffer. So each block of a new buffer gets a canary, which decoding overwrites. It is
// in the block's middle, which the filters of neighbouring blocks do not reach.
struct Canaries {
  static constexpr int kBlockSide = 16;  // the smallest coding tree block
  static constexpr int kInset = 4;
  static constexpr uint64_t kValue = 0x9e37'79b9'7f4a'7c15;

  // Returns whether `visit` returned true for any.
  template <typename Visit>
  static bool ForEach(const AVFrame& frame, Visit visit) {
    bool any = false;
    for (int64_t y = kInset; y < frame.height; y += kBlockSide) {
      for (int x = kInset; x + int{sizeof(kValue)} <= frame.width; x += kBlockSide)
        any |= visit(frame.data[0] + y * frame.linesize[0] + x);
    }
    return any;
  }

  static int GetBuffer(AVCodecContext* context, AVFrame* frame, int flags) {
    const int error = avcodec_default_get_buffer2(context, frame, flags);
    if (error != 0) return error;
    ForEach(*frame,
            [](uint8_t* at) { return std::memcpy(at, &kValue, sizeof(kValue)) == nullptr; });
    return 0;
  }

  // Before it is cropped.
  static bool AnyIsLeft(const AVFrame& frame) {
    return ForEach(frame,
                   [](const uint8_t* at) { return std::memcmp(at, &kValue, sizeof(kValue)) == 0; });
  }
};

struct Decoder {
  Owned<AVCodecContext, avcodec_free_context> context;
  Owned<AVPacket, av_packet_free> packet{av_packet_alloc()};
  Owned<AVFrame, av_frame_free> frame{av_frame_alloc()};
};

void* Open(bool is_h265, int64_t most_pixels) {
  av_log_set_level(AV_LOG_QUIET);  // or a client could fill the server's log
  const AVCodec* codec = avcodec_find_decoder_by_name(is_h265 ? "hevc" : "h264");
  std::unique_ptr<Decoder> decoder(new (std::nothrow) Decoder);
  if (codec == nullptr || !decoder || !decoder->packet || !decoder->frame) return nullptr;
  decoder->context.reset(avcodec_alloc_context3(codec));
  AVCodecContext* context = decoder->context.get();
  if (context == nullptr) return nullptr;
  context->thread_count = 1;  // the server decodes cameras in parallel, and threads add delay
  context->err_recognition = AV_EF_EXPLODE | AV_EF_BITSTREAM | AV_EF_BUFFER;
  context->max_pixels = most_pixels;
  context->apply_cropping = 0;
  context->get_buffer2 = Canaries::GetBuffer;
  return avcodec_open2(context, codec, nullptr) == 0 ? decoder.release() : nullptr;
}

void WriteNv12(const AVFrame& frame, uint8_t* out) {
  av_image_copy_plane(out, frame.width, frame.data[0], frame.linesize[0], frame.width,
                      frame.height);
  out += int64_t{frame.width} * frame.height;
  const int64_t pairs = frame.width / 2;
  for (int64_t y = 0; y < frame.height / 2; ++y, out += 2 * pairs) {
    const uint8_t* u = frame.data[1] + y * frame.linesize[1];
    const uint8_t* v = frame.data[2] + y * frame.linesize[2];
    for (int64_t x = 0; x < pairs; ++x) {
      out[2 * x] = u[x];
      out[2 * x + 1] = v[x];
    }
  }
}

const char* Decode(void* handle, const BevVideoPicture* picture) {
  constexpr const char* kDamaged = "libavcodec found it damaged or cut short";
  const Decoder& decoder = *static_cast<Decoder*>(handle);
  // libavcodec copies a packet that it does not own, and pads the copy.
  decoder.packet->data = const_cast<uint8_t*>(picture->data);
  decoder.packet->size = static_cast<int>(picture->bytes);
  AVFrame& frame = *decoder.frame;
  if (avcodec_send_packet(decoder.context.get(), decoder.packet.get()) != 0) return kDamaged;
  const int received = avcodec_receive_frame(decoder.context.get(), &frame);
  if (received == AVERROR(EAGAIN)) return "libavcodec gave no picture for it";
  const bool is_420 = frame.format == AV_PIX_FMT_YUV420P || frame.format == AV_PIX_FMT_YUVJ420P;
  if (received != 0 || !is_420 || frame.decode_error_flags != 0 ||
      (frame.flags & AV_FRAME_FLAG_CORRUPT) != 0 || Canaries::AnyIsLeft(frame) ||
      av_frame_apply_cropping(&frame, AV_FRAME_CROP_UNALIGNED) != 0 ||
      frame.width != picture->width || frame.height != picture->height)
    return kDamaged;
  if (picture->nv12 != nullptr) WriteNv12(frame, picture->nv12);
  return nullptr;
}

}  // namespace

const BevVideoPlugin* BevGetVideoPlugin1() {
  static constexpr BevVideoPlugin kPlugin{
      Open, [](void* decoder) { delete static_cast<Decoder*>(decoder); }, Decode};
  return &kPlugin;
}
