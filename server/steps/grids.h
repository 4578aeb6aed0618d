#pragma once

#include "server/model/networks.h"
#include "server/program/program_builder.h"

namespace bevserve {

// Where some grids will be, one after another. The current frame's is the first.
struct Grids {
  static Grids Reserve(ProgramBuilder& program, GridForm form, int count) {
    Grids grids = At(Buffer(), program.frame(), form, count);
    grids.buffer = program.Reserve(count * grids.bytes_each());
    return grids;
  }

  static Grids At(Buffer buffer, const Frame& frame, GridForm form, int count = 1) {
    const Grid& grid = frame.projection.grid;
    return {buffer, form, {grid.levels(), form.channels, grid.rows(), grid.columns()}, count};
  }

  int64_t bytes_each() const { return shape.values() * SizeOf(form.dtype); }
  Buffer operator[](int index) const { return buffer + index * bytes_each(); }

  // For pooling into, which never makes a volume.
  GridView View(const FrameMemory& memory, int index) const {
    return {
        memory.At((*this)[index]), form.dtype,
        form.order == GridOrder::kChannelsLast ? Layout::kChannelsLast : Layout::kChannelsFirst};
  }

  Buffer buffer;
  GridForm form;
  GridShape shape;
  int count = 1;
};

}  // namespace bevserve
