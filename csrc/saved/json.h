#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace detfuse::saved {

/// JSON as Python writes it, from a source that is not trusted. LLVM's parser does not serve: it
/// takes 1.0 for 1, has no NaN or Infinity, and has no limit on depth or memory.
///
/// Every accessor throws the error of `damaged` for an item of another kind.
class Json {
 public:
  using List = std::vector<Json>;
  struct Member;
  using Object = std::vector<Member>;
  using Item = std::variant<std::monostate, bool, int64_t, double, std::string, List, Object>;

  /// It keeps to the limits of csrc/saved/limits.h.
  static Json parse(std::string_view text);

  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&item);
  }
  int64_t integer() const;
  const std::string& text() const;
  const List& list() const;
  const List& list(size_t length) const;
  /// Null if this is no object, or has no such member.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

  Item item;
};

struct Json::Member {
  std::string key;
  Json value;
};

}  // namespace detfuse::saved
