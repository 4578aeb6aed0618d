// Makes a grid smaller for the wire: a window of it, its occupied cells, or a byte for each value.
// cpu::Pack() and gpu::PackAsync() give the same bytes, and ReadPacked() reads either's buffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/geometry/grid.h"
#include "kernels/views.h"

namespace bevserve {

// At least one cell, and all of them in the grid.
struct GridWindow {
  int first_row = 0;
  int first_column = 0;
  int rows = 0;
  int columns = 0;
};

struct Packing {
  GridWindow window;
  bool sparse = false;                     // needs a grid with channels last
  bool int8 = false;                       // needs a grid in fp32
  Layout layout = Layout::kChannelsFirst;  // as the client asked for it
};

// The API's Tensor says what each is. The values are the first `bytes` of the buffer.
struct Packed {
  Packing packing;
  int64_t bytes = 0;
  std::vector<float> scales;
  std::string occupied;
};

struct PackingJob {
  Packing packing;
  Grid grid;
  int channels = 0;                        // in each level
  DType dtype = DType::kFloat32;           // of the dense grid
  Layout layout = Layout::kChannelsFirst;  // of the dense grid
};

// The size of the buffer that packing writes: room for the values if every cell is occupied, then
// the scales, the occupancy bits and their count. The buffer must be aligned to 16 bytes.
int64_t PackedBufferBytes(const PackingJob& job);

// Reads all but the values from a buffer whose packing has finished.
Packed ReadPacked(const PackingJob& job, const std::byte* buffer);

}  // namespace bevserve
