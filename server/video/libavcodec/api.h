// Between the server and its libavcodec plug-in. Any compiler may build the plug-in, so this is C.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

struct BevVideoPicture {
  const uint8_t* data;  // in Annex B
  size_t bytes;
  int32_t width;  // of the image, once it is cropped
  int32_t height;
  uint8_t* nv12;  // where the image goes, with no padding, or null
};

struct BevVideoPlugin {
  // Null if libavcodec lacks the codec, or memory.
  void* (*open)(bool is_h265, int64_t most_pixels);
  void (*close)(void* decoder);
  // Returns null, or what is wrong with the picture.
  const char* (*decode)(void* decoder, const BevVideoPicture* picture);
};

// The number changes with the interface.
__attribute__((visibility("default"))) const BevVideoPlugin* BevGetVideoPlugin1();
}
