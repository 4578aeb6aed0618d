#include <algorithm>
#include <array>
#include <span>

#include "common/codec/decode.h"
#include "common/codec/huffman_scan.h"
#include "common/codec/jpeg_reader.h"

namespace bevserve {
namespace {

// The tallest MCU that PlanesOf() leaves room for.
constexpr int kPlanarMcuRows = 2 * DCTSIZE;

// libjpeg can neither skip rows of a lossless file nor give its planes.
bool IsLossless(const jpeg_decompress_struct& info) { return info.block_size != DCTSIZE; }

int McuRows(const jpeg_decompress_struct& info) { return info.max_v_samp_factor * DCTSIZE; }

PixelFormat PlanarFormat(const jpeg_decompress_struct& info) {
  if (info.jpeg_color_space != JCS_YCbCr || info.data_precision != 8 || IsLossless(info) ||
      McuRows(info) > kPlanarMcuRows) {
    return PixelFormat::kRgb;
  }
  const std::span components(info.comp_info, info.num_components);
  const auto subsampled_by = [&](int across, int down) {
    return std::ranges::all_of(components.subspan(1), [&](const jpeg_component_info& chroma) {
      return chroma.h_samp_factor * across == components[0].h_samp_factor &&
             chroma.v_samp_factor * down == components[0].v_samp_factor;
    });
  };
  if (subsampled_by(2, 2)) return PixelFormat::kJpeg420;
  if (subsampled_by(2, 1)) return PixelFormat::kJpeg422;
  return subsampled_by(1, 1) ? PixelFormat::kJpeg444 : PixelFormat::kRgb;
}

void ReadRgb(jpeg_decompress_struct& info, int64_t row_stride, Window rows, uint8_t* pixels) {
  // libjpeg reports no progress while it skips.
  constexpr int kLongestSkip = 256;
  const auto height = static_cast<int>(info.output_height);
  while (info.output_scanline < info.output_height) {
    const auto y = static_cast<int>(info.output_scanline);
    int unwanted = 0;
    if (y < rows.first) unwanted = rows.first - y;
    if (y >= rows.end()) unwanted = height - y;
    // A skip that starts inside an MCU can lose libjpeg's place, and one that reaches the last row
    // leaves the rest of the file unchecked. So each starts at an MCU and stops a row short.
    if (unwanted > 2 * McuRows(info) && y % McuRows(info) == 0 && !IsLossless(info)) {
      jpeg_skip_scanlines(&info, std::min(unwanted, kLongestSkip) - 1);
    }
    JSAMPROW row = pixels + info.output_scanline * row_stride;
    jpeg_read_scanlines(&info, &row, 1);
  }
}

void ReadPlanes(jpeg_decompress_struct& info, const ImageView& layout, Window rows,
                uint8_t* pixels) {
  const std::array<Plane, 3> planes = PlanesOf(layout);
  std::array<std::array<JSAMPROW, kPlanarMcuRows>, 3> starts{};
  std::array<JSAMPARRAY, 3> out{starts[0].data(), starts[1].data(), starts[2].data()};
  for (int mcu_row = 0; info.output_scanline < info.output_height; ++mcu_row) {
    for (int i = 0; i < 3; ++i) {
      jpeg_component_info& component = info.comp_info[i];
      const int count = component.v_samp_factor * DCTSIZE;
      const Window next{mcu_row * count, count};
      for (int k = 0; k < count; ++k)
        starts[i][k] = pixels + planes[i].offset + (next.first + k) * planes[i].row_stride;
      // jpeg_skip_scanlines() refuses raw output. Clearing this flag once decoding has started
      // skips the inverse DCT and nothing else.
      const Window wanted = PlaneRows(layout, i, rows);
      component.component_needed =
          static_cast<boolean>(next.first < wanted.end() && wanted.first < next.end());
    }
    jpeg_read_raw_data(&info, out.data(), McuRows(info));
  }
}

}  // namespace

absl::StatusOr<JpegHeader> ReadJpegHeader(std::string_view file, ImageSize size) {
  JpegHeader header;
  BEV_RETURN_IF_ERROR(JpegReader(file).Open(size, [&](const jpeg_decompress_struct& info) {
    const J_COLOR_SPACE space = info.jpeg_color_space;
    header = {.planar_format = PlanarFormat(info),
              .is_ordinary = space == JCS_YCbCr || space == JCS_GRAYSCALE};
    return absl::OkStatus();
  }));
  return header;
}

absl::Status DecodeJpeg(std::string_view file, const ImageView& layout, Window rows,
                        uint8_t* pixels, DecodeProgress progress) {
  const bool planar = layout.format != PixelFormat::kRgb;
  JpegReader reader(file, progress);
  BEV_RETURN_IF_ERROR(reader.Open(layout.size, [&](jpeg_decompress_struct& info) {
    if (planar && (layout.format != PlanarFormat(info) ||
                   layout.row_stride < DecodedView(layout.size, layout.format).row_stride)) {
      return Invalid("the JPEG's planes do not fit the layout that it is decoded into");
    }
    info.out_color_space = JCS_RGB;
    info.raw_data_out = static_cast<boolean>(planar);
    jpeg_start_decompress(&info);
    if (planar) {
      ReadPlanes(info, layout, rows, pixels);
    } else {
      ReadRgb(info, layout.row_stride, rows, pixels);
    }
    jpeg_finish_decompress(&info);
    return absl::OkStatus();
  }));
  // Some cameras leave the end marker out, and fill their buffer up with zeros. libjpeg would take
  // those zeros for any data that was lost.
  if (reader.lacks_end_marker() && !IsWholeJpeg(file, layout.size)) return JpegEndsEarly();
  // libjpeg adds the padding of earlier restart intervals to its count, so it can point at good
  // data. Walking the scan settles that.
  if (!reader.skipped_data() || IsWholeJpeg(file, layout.size)) return absl::OkStatus();
  return Invalid(
      "the JPEG has data left over that is not padding, so its pixels are wrong; was a "
      "packet repeated, or were two frames joined?");
}

int64_t MostJpegScratchBytes(ImageSize size, int64_t file_bytes) {
  // A file of several scans keeps every coefficient, in whole MCUs, and any file some rows.
  constexpr int64_t kLargestMcu = 32;
  constexpr int64_t kComponents = 3;
  constexpr int64_t kTables = 512 << 10;
  const int64_t samples = (size.width + kLargestMcu) * (size.height + 3 * kLargestMcu);
  return samples * kComponents * int64_t{sizeof(JCOEF)} + kTables + file_bytes;
}

bool IsWholeJpeg(std::string_view file, ImageSize size) {
  bool whole = false;
  JpegReader reader(file);
  const auto read = [&](jpeg_decompress_struct& info) {
    if (reader.lacks_end_marker()) return absl::OkStatus();  // it ends within its header
    if (info.arith_code != 0 || jpeg_has_multiple_scans(&info) != 0) return absl::OkStatus();
    jpeg_start_decompress(&info);  // lays the MCUs out, and supplies the tables that MJPEG omits
    const auto table = [](const JHUFF_TBL* from) {
      HuffmanTable to;
      std::copy_n(&from->bits[1], to.counts.size(), to.counts.begin());
      std::ranges::copy(from->huffval, to.symbols.begin());
      return to;
    };
    ScanLayout layout{.mcus = int64_t{info.MCUs_per_row} * info.MCU_rows_in_scan,
                      .restart_interval = info.restart_interval};
    for (const int member : std::span(info.MCU_membership, info.blocks_in_MCU)) {
      const jpeg_component_info& component = *info.cur_comp_info[member];
      layout.blocks.push_back({table(info.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                               table(info.ac_huff_tbl_ptrs[component.ac_tbl_no])});
    }
    whole = IsWholeScan(file.substr(file.size() - info.src->bytes_in_buffer), layout);
    return absl::OkStatus();
  };
  return reader.Open(size, read).ok() && whole;
}

}  // namespace bevserve
