#pragma once

#include <unordered_map>
#include <utility>

#include "csrc/table/reader.h"

namespace detfuse::table {

/// The table while it is filled. An entry converts its arguments by its function's signature.
class Entries {
 public:
  using Entry = std::function<Result(const Reader&, const Arguments&)>;

  template <class Returned, class... Parameters>
  void add(std::string_view name, Returned (*function)(Parameters...)) {
    insert(name, [function](const Reader& reader, const Arguments& arguments) {
      ensure(arguments.size() == sizeof...(Parameters), "an op got the wrong number of arguments");
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return result_of(function(reader.get<std::decay_t<Parameters>>(arguments[I])...));
      }
      (std::index_sequence_for<Parameters...>{});
    });
  }

  const std::unordered_map<std::string_view, Entry>& by_name() const { return by_name_; }

 private:
  void insert(std::string_view name, Entry entry);

  static Result result_of(Value value) { return value; }
  static Result result_of(std::vector<Value> values) { return values; }
  /// A struct of Values.
  template <class Results>
  static Result result_of(const Results& results) {
    if constexpr (sizeof(Results) == 2 * sizeof(Value)) {
      const auto& [first, second] = results;
      return std::vector{first, second};
    } else if constexpr (sizeof(Results) == 3 * sizeof(Value)) {
      const auto& [first, second, third] = results;
      return std::vector{first, second, third};
    } else {
      const auto& [first, second, third, fourth] = results;
      return std::vector{first, second, third, fourth};
    }
  }

  std::unordered_map<std::string_view, Entry> by_name_;
};

// Each file of entries has adaptors for the functions that are overloaded, that are members, or
// that take their options in a struct.
void add_tensor_ops(Entries& entries);
void add_network_ops(Entries& entries);
void add_detection_ops(Entries& entries);

}  // namespace detfuse::table
