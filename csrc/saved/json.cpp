#include "csrc/saved/json.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <array>
#include <charconv>

#include "csrc/saved/limits.h"

namespace detfuse::saved {
namespace {

class JsonParser {
 public:
  explicit JsonParser(llvm::StringRef text) : rest_(text) {}

  Json whole() {
    Json result = next(1);
    if (!rest_.ltrim().empty()) fail();
    return result;
  }

 private:
  [[noreturn]] void fail() const {
    damaged(rest_.empty() ? "its JSON ends early" : "its JSON is invalid at " + excerpt(rest_));
  }

  bool take(llvm::StringRef token) {
    rest_ = rest_.drop_while(llvm::isSpace);
    return rest_.consume_front(token);
  }

  Json next(size_t depth) {
    require_at_most(depth, kMaxNesting, "levels of nesting");
    require_at_most(++items_, kMaxItems, "items of JSON");
    if (take("[")) return {sequence<Json>("]", [&] { return next(depth + 1); })};
    if (take("{")) return {sequence<Json::Member>("}", [&] { return member(depth + 1); })};
    if (take("null")) return {};
    if (take("true")) return {true};
    if (take("false")) return {false};
    if (!rest_.empty() && rest_.front() == '"') return {string()};
    return number();
  }

  template <class T, class Read>
  std::vector<T> sequence(llvm::StringRef end, Read read) {
    std::vector<T> items;
    while (!take(end)) {
      if (!items.empty() && !take(",")) fail();
      items.push_back(read());
    }
    return items;
  }

  Json::Member member(size_t depth) {
    std::string key = next(depth).text();
    if (!take(":")) fail();
    return {std::move(key), next(depth)};
  }

  std::string string() {
    rest_ = rest_.drop_front();
    std::string text;
    while (!rest_.consume_front("\"")) {
      if (rest_.empty()) fail();
      if (rest_.front() == '\\') {
        text += unescaped();
      } else {
        text += rest_.front();
        rest_ = rest_.drop_front();
      }
      require_at_most(text.size(), kMaxTextBytes, "bytes in one string");
    }
    const llvm::ArrayRef<uint8_t> bytes = llvm::arrayRefFromStringRef(text);
    const uint8_t* start = bytes.begin();
    if (!llvm::isLegalUTF8String(&start, bytes.end())) damaged("a string is not in UTF-8");
    return text;
  }

  /// One escape, or the two of a surrogate pair.
  std::string unescaped() {
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    const size_t letter = rest_.size() < 2 ? std::string_view::npos : kLetters.find(rest_[1]);
    if (letter != std::string_view::npos) {
      rest_ = rest_.drop_front(2);
      return {kMeanings[letter]};
    }
    unsigned code = code_unit();
    if (code >> 10 == 0xD800 >> 10) code = 0x10000 + ((code & 0x3FF) << 10 | (code_unit() & 0x3FF));
    std::array<char, UNI_MAX_UTF8_BYTES_PER_CODE_POINT> bytes{};
    char* end = bytes.data();
    if (!llvm::ConvertCodePointToUTF8(code, end)) fail();
    return {bytes.data(), end};
  }

  unsigned code_unit() {
    unsigned unit = 0;
    if (!rest_.consume_front("\\u") || rest_.size() < 4 ||
        rest_.take_front(4).getAsInteger(16, unit)) {
      fail();
    }
    rest_ = rest_.drop_front(4);
    return unit;
  }

  Json number() {
    const llvm::StringRef token = rest_.take_while(
        [](char c) { return llvm::isAlnum(c) || c == '-' || c == '+' || c == '.'; });
    const auto read = [&](auto value) {
      const auto [end, error] = std::from_chars(token.begin(), token.end(), value);
      if (error != std::errc() || end != token.end()) fail();
      rest_ = rest_.drop_front(token.size());
      return Json{value};
    };
    const bool is_integer = token.find_first_not_of("-0123456789") == llvm::StringRef::npos;
    return is_integer ? read(int64_t{}) : read(double{});
  }

  llvm::StringRef rest_;
  size_t items_ = 0;
};

template <class T>
const T& held(const Json& json, std::string_view kind) {
  const T* value = json.get_if<T>();
  if (value == nullptr) damaged("it has something else in the place of " + std::string(kind));
  return *value;
}

}  // namespace

Json Json::parse(std::string_view text) { return JsonParser(text).whole(); }

int64_t Json::integer() const { return held<int64_t>(*this, "an integer"); }

const std::string& Json::text() const { return held<std::string>(*this, "a string"); }

const Json::List& Json::list() const { return held<List>(*this, "a list"); }

const Json::List& Json::list(size_t length) const {
  if (list().size() != length) {
    damaged("a list has " + std::to_string(list().size()) + " items in the place of " +
            std::to_string(length));
  }
  return list();
}

const Json* Json::find(std::string_view key) const {
  if (const auto* members = get_if<Object>()) {
    for (const Member& member : *members) {
      if (member.key == key) return &member.value;
    }
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  const Json* found = find(key);
  if (found == nullptr) damaged("it lacks " + excerpt(key));
  return *found;
}

}  // namespace detfuse::saved
