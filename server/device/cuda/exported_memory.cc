// Uses the driver's virtual memory management, whose allocations pass between processes as file
// descriptors. cudaIpcGetMemHandle would need the two containers to share their IPC and PID
// namespaces.
#include "server/device/cuda/exported_memory.h"

#include <cuda.h>

#include "kernels/cuda/error.h"

namespace bevserve {
namespace {

// The server is not linked with the driver, so that it can start without one.
template <typename Function>
absl::Status CallDriver(const char* name, auto... arguments) {
  void* function = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(
      cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault), name);
  if (function == nullptr) return absl::InternalError(absl::StrCat("the driver lacks ", name));
  // The runtime's error codes have the driver's values.
  return gpu::ToStatus(
      static_cast<cudaError_t>(reinterpret_cast<Function*>(function)(arguments...)), name);
}

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage): it needs both the name and the type
#define BEV_CALL_DRIVER(name, ...) CallDriver<decltype(name)>(#name, __VA_ARGS__)

// A client's own mapping keeps the pages until it too has let go.
struct Allocation {
  Allocation() = default;
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only an error's text allocates
  ~Allocation() {
    if (is_mapped) BEV_CALL_DRIVER(cuMemUnmap, address, bytes).IgnoreError();
    if (address != 0) BEV_CALL_DRIVER(cuMemAddressFree, address, bytes).IgnoreError();
    if (handle != 0) BEV_CALL_DRIVER(cuMemRelease, handle).IgnoreError();
  }

  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  size_t bytes = 0;
  bool is_mapped = false;
};

}  // namespace

absl::StatusOr<ExportedMemory> AllocateExportedMemory(int gpu, int64_t bytes) {
  CUmemAllocationProp kind{};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  kind.location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu};
  const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t page = 0;
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemGetAllocationGranularity, &page, &kind,
                                      CU_MEM_ALLOC_GRANULARITY_MINIMUM));

  const auto made = std::make_shared<Allocation>();
  const size_t size = made->bytes = (bytes + page - 1) / page * page;
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemCreate, &made->handle, size, &kind, 0));
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemAddressReserve, &made->address, size, 0, 0, 0));
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemMap, made->address, size, 0, made->handle, 0));
  made->is_mapped = true;
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemSetAccess, made->address, size, &access, 1));

  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
  ExportedMemory memory{{reinterpret_cast<std::byte*>(made->address), size}, made};
  // The pages may have held another client's frames.
  BEV_RETURN_IF_CUDA_ERROR(cudaMemsetAsync(memory.bytes.data(), 0, size, cudaStreamPerThread),
                           "clearing a region");
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(cudaStreamPerThread), "clearing a region");
  BEV_RETURN_IF_ERROR(BEV_CALL_DRIVER(cuMemExportToShareableHandle, &memory.descriptor,
                                      made->handle, kind.requestedHandleTypes, 0));
  return memory;
}

}  // namespace bevserve
