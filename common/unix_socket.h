// What both ends need of the socket that hands out shared memory.
#pragma once

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {

// Owns a file descriptor, or -1.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Owns the shared mapping of a file's first bytes.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Of(const Descriptor& file, size_t size) {
    void* mapped =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
    if (mapped == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping shared memory");
    return MappedFile(static_cast<std::byte*>(mapped), size);
  }

  std::span<std::byte> bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const { munmap(start, size); }
  };

  MappedFile(std::byte* start, size_t size) : start_(start, Unmap{size}) {}

  std::unique_ptr<std::byte, Unmap> start_;
};

// Makes a socket of `type`, and calls bind or connect on it.
template <typename Attach>
absl::StatusOr<Descriptor> OpenUnixSocket(const std::string& path, int type, Attach attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path))
    return Invalid(Printable(path), ": a socket's path has up to ", sizeof(address.sun_path) - 1,
                   " bytes");
  path.copy(address.sun_path, path.size());
  Descriptor opened(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (opened &&
      attach(opened.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
    return opened;
  return absl::ErrnoToStatus(errno, Printable(path));
}

// One message: some text, and perhaps a descriptor.
struct SocketMessage {
  std::string text;
  Descriptor enclosed;
};

inline bool Send(const Descriptor& socket, SocketMessage content) {
  iovec text{content.text.data(), content.text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &text, .msg_iovlen = 1};
  if (content.enclosed) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    auto* header = new (control.data()) cmsghdr{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int number = content.enclosed.get();
    std::memcpy(CMSG_DATA(header), &number, sizeof(number));
  }
  return sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0;
}

// The text is empty if the other end has gone. The kernel drops a descriptor that is not wanted.
inline SocketMessage Receive(const Descriptor& socket, bool wants_descriptor) {
  SocketMessage content{.text = std::string(512, '\0')};
  iovec text{content.text.data(), content.text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &text,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = wants_descriptor ? control.size() : 0};
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC));
  content.text.resize(size < 0 ? 0 : size);
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      size > 0 && header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof(number));
    content.enclosed = Descriptor(number);
  }
  return content;
}

}  // namespace bevserve
