#include "server/runtime/operator_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <span>

#include "absl/strings/str_cat.h"
#include "kernels/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using Segments = std::span<const ElfW(Phdr)>;

Segments SegmentsOf(const link_map& library) {
  struct Search {
    ElfW(Addr) base;
    Segments found;
  } search{library.l_addr, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        if (info->dlpi_addr == wanted.base) wanted.found = {info->dlpi_phdr, info->dlpi_phnum};
        return wanted.found.empty() ? 0 : 1;
      },
      &search);
  return search.found;
}

// Puts anonymous pages with the same contents in place of those that map the file. Copy-on-write
// would not do: truncating a file drops its private copies too. Loading a copy of the file would
// not either, since a library finds its own dependencies by its folder.
absl::Status DetachFromFile(const link_map& library, const ElfW(Phdr) & segment) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t first = library.l_addr + segment.p_vaddr;
  const size_t bytes = (first % page + segment.p_filesz + page - 1) / page * page;
  auto* const start =
      reinterpret_cast<void*>(first - first % page);  // NOLINT(performance-no-int-to-ptr)
  const int protection = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  void* const copy =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy != MAP_FAILED && mprotect(std::memcpy(copy, start, bytes), bytes, protection) == 0 &&
      mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot copy it into memory");
}

}  // namespace

absl::Status LoadOperatorLibrary(const char* path) {
  // Other threads may be running one that is loaded already, so its pages are left alone.
  if (dlopen(path, RTLD_NOW | RTLD_NOLOAD) != nullptr) return absl::OkStatus();
  void* const handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat(Printable(path), " does not load (", Printable(dlerror()),
                     "); was it built for this version of the runtime?"));
  }
  for (const ElfW(Phdr) & segment : SegmentsOf(*library)) {
    if (segment.p_type == PT_LOAD && segment.p_filesz > 0)
      BEV_RETURN_IF_ERROR(Within(Printable(path) + ": ", DetachFromFile(*library, segment)));
  }
  return absl::OkStatus();
}

}  // namespace bevserve
