#include "client/cpp/target.h"

#include <regex>

namespace bevserve::client {

// The Python package has the same pattern. A name that another DNS server resolves is not trusted.
bool IsOnThisHost(std::string_view target) {
  static const std::regex local(
      R"(unix(-abstract)?:(?!\d+$).*|(dns:(///)?|ipv[46]:)?((localhost|127(\.\d+){3}|\[::1\])(:\d+)?(,|$))+)",
      std::regex::icase);
  constexpr size_t kLongest = 4096;  // matching recurses for each letter
  return target.size() <= kLongest && std::regex_match(target.begin(), target.end(), local);
}

}  // namespace bevserve::client
