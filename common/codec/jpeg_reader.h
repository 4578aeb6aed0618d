// libjpeg's decompressor, with its errors as statuses and a limit on the work that a file asks for.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string_view>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/codec/decode.h"

namespace bevserve {

// For a file that has lost some of its data.
absl::Status JpegEndsEarly();

class JpegReader {
 public:
  explicit JpegReader(std::string_view file, std::optional<DecodeProgress> progress = std::nullopt);
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  // Reads the header, and then leaves the rest to `read`. libjpeg reports errors by longjmp, so
  // `read` must hold nothing with a destructor while it calls libjpeg.
  absl::Status Open(ImageSize size, absl::FunctionRef<absl::Status(jpeg_decompress_struct&)> read);

  // Whether libjpeg passed over bytes after a scan that did not look like padding.
  bool skipped_data() const { return skipped_data_; }
  // Whether libjpeg reached the file's end without finding the marker that ends an image.
  bool lacks_end_marker() const { return lacks_end_marker_; }

 private:
  static JpegReader& Self(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }
  [[noreturn]] static void OnError(j_common_ptr info);
  static void OnMessage(j_common_ptr info, int level);
  static void OnProgress(j_common_ptr info);

  [[noreturn]] void Escape();
  void NoteSkipped(size_t count);
  absl::Status CountScan();

  std::string_view file_;
  std::optional<DecodeProgress> report_progress_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  absl::Status failure_;
  int counted_scan_ = 0;
  int64_t coefficients_ = 0;  // in the scans so far
  bool skipped_data_ = false;
  bool lacks_end_marker_ = false;
};

}  // namespace bevserve
