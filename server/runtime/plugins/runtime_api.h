// The interface between the server and a network runtime's plug-in. Only C types cross it, so a
// plug-in may be built with another compiler and against another C++ library.
#pragma once

#include <cstdint>

extern "C" {

// Raised whenever a struct below changes, other than by a new field at the end of BevOpenOptions.
inline constexpr uint32_t kBevRuntimeVersion = 1;
inline constexpr int kBevMaxRank = 8;

// The values are those of the API's DataType.
enum BevElement : int32_t {  // NOLINT(performance-enum-size): part of the ABI
  kBevUnsupported = 0,
  kBevFloat32 = 1,
  kBevFloat16 = 2,
  kBevInt32 = 3,
  kBevInt64 = 4,
  kBevUint8 = 5,
  kBevBool = 6,
};

// A dense tensor in row-major order. In a description, `data` is null and a free extent is -1.
struct BevTensor {
  const char* name;  // empty if the format has none
  BevElement element;
  int32_t rank;
  int64_t shape[kBevMaxRank];  // NOLINT(modernize-avoid-c-arrays)
  void* data;
};

struct BevTensors {
  const BevTensor* items;
  int32_t count;
};

struct BevOpenOptions {
  const char* path;
  const char* provider;      // "cpu", "cuda" or "tensorrt"; tensors are in host memory for "cpu"
  const char* engine_cache;  // a folder, or empty
  void* stream;              // the cudaStream_t that all work is ordered on; null for "cpu"
  int32_t device;            // the stream's CUDA device, which is current in every call
  int32_t cuda_graphs;       // whether runs may be recorded and replayed
  // Paths of custom operators' libraries, ending with null. They are in the process already.
  const char* const* libraries;
  // Whether the network may be rewritten for speed. The first run() at each size has test values,
  // which the result can be checked on.
  int32_t optimise;
  // Writes a line about this network, which `label` names, to the server's log.
  void (*log)(int32_t is_warning, const char* label, const char* text);
  const char* label;
  // These two are only for TorchScript files that are optimised; docs/int8.md explains them.
  const char* record_ranges;  // a file to add to, or empty
  const float* int8_scales;   // of each convolution's input, or 0 for one that stays as it is
  int32_t int8_scale_count;
};

// A function returns null, or a message that lasts until the thread's next call. One network is
// used by one thread at a time, though not always by the same one. Descriptions last until its next
// call.
struct BevRuntime {
  uint32_t version;
  const char* (*open)(const BevOpenOptions* options, void** network);
  void (*close)(void* network);
  // The inputs as the file declares them, or none if its format does not say.
  const char* (*describe_inputs)(void* network, BevTensors* inputs);
  // Runs once, to describe the outputs that these inputs give. It may be tried with a batch size
  // that the network cannot take. On a GPU, every size is probed before the first run().
  const char* (*probe)(void* network, BevTensors inputs, BevTensors* outputs);
  // Fills `outputs`, which are as probe() described them. On a GPU it need only enqueue the work.
  // Every call with the same shapes has the same pointers, and the first comes at start-up.
  const char* (*run)(void* network, BevTensors inputs, BevTensors outputs);
};

// The one symbol that a plug-in exports.
[[gnu::visibility("default")]] const BevRuntime* BevGetRuntime();

}  // extern "C"
