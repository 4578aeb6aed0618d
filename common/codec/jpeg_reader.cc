#include "common/codec/jpeg_reader.h"

#include <jerror.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "common/codec/huffman_scan.h"

namespace bevserve {
namespace {

// A file of a few kilobytes can ask for minutes of work, so each scan is counted before it runs.
struct JpegLimits {
  // Encoders write about ten scans.
  static constexpr int kScans = 100;
  // A progressive file codes each DCT coefficient about three times.
  static constexpr int kPasses = 8;
  // Visiting a block costs about as much as this many coefficients, however few the scan has.
  static constexpr int kLeastBand = 4;
  // Arithmetic decoding is some ten times slower, and a bit can stand for thousands of
  // coefficients. A file may have the first many, and the second more for each of its bytes.
  static constexpr int64_t kArithmeticCoefficients = 1 << 23;
  static constexpr int64_t kArithmeticCoefficientsPerByte = 1024;
};

}  // namespace

absl::Status JpegEndsEarly() {
  return Invalid("the JPEG cannot be decoded: it has no end marker, and seems to be cut short");
}

JpegReader::JpegReader(std::string_view file, std::optional<DecodeProgress> progress)
    : file_(file), report_progress_(progress) {
  info_.err = jpeg_std_error(&errors_);
  info_.client_data = this;
  errors_.error_exit = OnError;
  errors_.emit_message = OnMessage;
  progress_.progress_monitor = OnProgress;
}

absl::Status JpegReader::Open(ImageSize size,
                              absl::FunctionRef<absl::Status(jpeg_decompress_struct&)> read) {
  // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libjpeg's contract
  if (setjmp(escape_) != 0) return failure_;
  jpeg_create_decompress(&info_);
  info_.progress = &progress_;
  jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file_.data()), file_.size());
  jpeg_read_header(&info_, TRUE);
  if (ImageSize{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)} !=
      size) {
    return WrongImageSize(info_.image_width, info_.image_height, size);
  }
  if (info_.num_components == 4) return Invalid("the JPEG is CMYK; save it as RGB or grey");
  return read(info_);
}

void JpegReader::Escape() {
  std::longjmp(escape_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
}

void JpegReader::OnError(j_common_ptr info) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  info->err->format_message(info, message.data());
  Self(info).failure_ = info->err->msg_code == JERR_OUT_OF_MEMORY
                            ? absl::ResourceExhaustedError("no host memory for the JPEG decoder")
                            : Invalid("the JPEG cannot be decoded: ", message.data());
  if (Self(info).lacks_end_marker_) Self(info).failure_ = JpegEndsEarly();
  Self(info).Escape();
}

// libjpeg only warns of missing data, and fills in grey. So a warning is an error here, except
// those that intact files from webcams and editors raise.
void JpegReader::OnMessage(j_common_ptr info, int level) {
  const int code = info->err->msg_code;
  if (level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL) return;
  if (code == JWRN_JPEG_EOF) {
    Self(info).lacks_end_marker_ = true;  // libjpeg supplies one, and goes on
    return;
  }
  if (code != JWRN_EXTRANEOUS_DATA) OnError(info);
  Self(info).NoteSkipped(info->err->msg_parm.i[0]);
}

// The bytes end where libjpeg has got to. Those between a header's segments harm nothing.
void JpegReader::NoteSkipped(size_t count) {
  if (info_.input_scan_number == 0) return;
  if (lacks_end_marker_) return;  // then the whole scan is walked instead
  const std::string_view read = file_.substr(0, file_.size() - info_.src->bytes_in_buffer);
  skipped_data_ |= !IsPadding(read.substr(read.size() - std::min(count, read.size())));
}

void JpegReader::OnProgress(j_common_ptr info) {
  JpegReader& self = Self(info);
  self.failure_ = self.CountScan();
  if (self.failure_.ok() && self.report_progress_) self.failure_ = (*self.report_progress_)();
  if (!self.failure_.ok()) self.Escape();
}

absl::Status JpegReader::CountScan() {
  if (std::exchange(counted_scan_, info_.input_scan_number) == info_.input_scan_number)
    return absl::OkStatus();
  if (counted_scan_ > JpegLimits::kScans)
    return Invalid("the JPEG has over ", JpegLimits::kScans, " scans");
  const auto blocks_of = [](const jpeg_component_info& component) {
    return int64_t{component.width_in_blocks} * component.height_in_blocks;
  };
  const int band = info_.progressive_mode != 0 ? info_.Se - info_.Ss + 1 : DCTSIZE2;
  for (const jpeg_component_info* component : std::span(info_.cur_comp_info, info_.comps_in_scan))
    coefficients_ += blocks_of(*component) * std::max(band, JpegLimits::kLeastBand);
  int64_t blocks = 0;
  for (const jpeg_component_info& component : std::span(info_.comp_info, info_.num_components))
    blocks += blocks_of(component);
  if (coefficients_ > JpegLimits::kPasses * blocks * DCTSIZE2) {
    return Invalid("the JPEG's scans pass over the image more than ", JpegLimits::kPasses,
                   " times; save it as baseline");
  }
  if (info_.arith_code != 0 &&
      coefficients_ > JpegLimits::kArithmeticCoefficients +
                          JpegLimits::kArithmeticCoefficientsPerByte * std::ssize(file_)) {
    return Invalid("the JPEG is arithmetic-coded, and too slow to decode for a file of ",
                   file_.size(), " bytes; save it with Huffman coding");
  }
  return absl::OkStatus();
}

}  // namespace bevserve
