#include "server/model/network_hash.h"

#include <openssl/evp.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <memory>

#include "absl/strings/match.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/core/sha256.h"
#include "server/model/onnx_external_data.h"

namespace bevserve {
namespace {

// In hexadecimal.
absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& path) {
  const std::string cannot_read = "cannot read " + Printable(path.string());
  std::error_code unused;  // opening the file gives the reason
  if (std::filesystem::is_other(path, unused)) return Invalid(cannot_read, ": it is not a file");
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  bool ok = context != nullptr && EVP_DigestInit(context.get(), EVP_sha256()) == 1;
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    ok = ok && EVP_DigestUpdate(context.get(), block.data(), file.gcount()) == 1;
  }
  if (file.bad() || !file.eof()) return absl::ErrnoToStatus(errno, cannot_read);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  auto* const out = reinterpret_cast<unsigned char*>(digest.data());
  if (!ok || EVP_DigestFinal(context.get(), out, nullptr) != 1)
    return absl::InternalError("OpenSSL cannot compute SHA-256");
  return absl::BytesToHexString(digest);
}

// TorchScript files and AOTInductor packages are archives, with their weights inside.
std::set<std::string> ExternalFiles(const std::filesystem::path& path) {
  if (!absl::EqualsIgnoreCase(path.extension().string(), ".onnx")) return {};
  return OnnxExternalFiles(path);
}

}  // namespace

std::vector<std::filesystem::path> FilesOfNetwork(const std::filesystem::path& path) {
  std::vector<std::filesystem::path> files{path};
  for (const std::string& name : ExternalFiles(path)) files.push_back(path.parent_path() / name);
  return files;
}

absl::StatusOr<std::string> HashNetwork(const std::filesystem::path& path) {
  BEV_ASSIGN_OR_RETURN(std::string hashes, Sha256OfFile(path));
  const std::set<std::string> external = ExternalFiles(path);
  if (external.empty()) return hashes;
  for (const std::string& name : external) {
    const absl::StatusOr<std::string> hash = Sha256OfFile(path.parent_path() / name);
    if (!hash.ok()) {
      return absl::Status(
          hash.status().code(),
          absl::StrCat(Printable(path.string()), " keeps weights in ", Quote(name),
                       ", which must be copied with it: ", hash.status().message()));
    }
    absl::StrAppend(&hashes, " ", *hash);
  }
  return Sha256(hashes);
}

}  // namespace bevserve
