#pragma once

#include "csrc/ops/detection/detection.h"
#include "csrc/table/table.h"

namespace detfuse::table {

/// Converts the arguments of one op to the types of its parameters.
class Reader {
 public:
  explicit Reader(std::string_view op) : op_(op) {}

  template <class T>
  T get(const Argument& given) const {
    return read(given, As<T>{});
  }

 private:
  template <class T>
  struct As {};

  [[noreturn]] void refuse(std::string_view expected, const Argument& given) const;
  [[noreturn]] void fail(const std::string& message) const;
  void require_uncounted(const Value& value) const;

  /// `given`, which must hold a T.
  template <class T>
  const T& held(const Argument& given, std::string_view expected) const {
    if (!std::holds_alternative<T>(given)) refuse(expected, given);
    return std::get<T>(given);
  }

  Value read(const Argument& given, As<Value>) const;
  int64_t read(const Argument& given, As<int64_t>) const;
  bool read(const Argument& given, As<bool>) const;
  /// The text lives as long as the argument.
  std::string_view read(const Argument& given, As<std::string_view>) const;
  std::string read(const Argument& given, As<std::string>) const;
  DType read(const Argument& given, As<DType>) const;
  Graph read(const Argument& given, As<Graph>) const;
  List read(const Argument& given, As<List>) const;
  std::variant<Value, List> read(const Argument& given, As<std::variant<Value, List>>) const;
  BoxWeights read(const Argument& given, As<BoxWeights>) const;
  Index read(const Argument& given, As<Index>) const;

  template <class T>
  std::optional<T> read(const Argument& given, As<std::optional<T>>) const {
    if (std::holds_alternative<None>(given)) return std::nullopt;
    return get<T>(given);
  }

  template <class T>
  std::vector<T> read(const Argument& given, As<std::vector<T>>) const {
    std::vector<T> items;
    if (const auto* list = std::get_if<Arguments>(&given)) {
      for (const Argument& item : *list) items.push_back(get<T>(item));
    } else if (!std::holds_alternative<None>(given)) {
      items.push_back(get<T>(given));
    }
    return items;
  }

  template <class Returned, class... Parameters>
  std::function<Returned(Parameters...)> read(const Argument& given,
                                              As<std::function<Returned(Parameters...)>>) const {
    return [this, &body = held<Body>(given, "a function")](Parameters... values) {
      return get<Returned>(body.run({Result(values)...}));
    };
  }

  std::string_view op_;
};

}  // namespace detfuse::table
