#pragma once

#include <functional>

#include "csrc/detfuse.h"
#include "python/bindings/ops.h"

/// How the arguments and results of ops cross between Python and C++.
namespace detfuse::python {

inline nb::object to_python(const Value& value) { return nb::cast(value, nb::rv_policy::copy); }

inline nb::object to_python(const std::vector<Value>& values) {
  nb::list result;
  for (const Value& value : values) result.append(to_python(value));
  return result;
}

/// A struct of Values, as a list of its members in order.
template <class Results>
nb::object to_python(const Results& results) {
  if constexpr (sizeof(Results) == 2 * sizeof(Value)) {
    const auto& [first, second] = results;
    return to_python(std::vector{first, second});
  } else if constexpr (sizeof(Results) == 3 * sizeof(Value)) {
    const auto& [first, second, third] = results;
    return to_python(std::vector{first, second, third});
  } else {
    const auto& [first, second, third, fourth] = results;
    return to_python(std::vector{first, second, third, fourth});
  }
}

/// Converts the arguments of one op.
class Reader {
 public:
  explicit Reader(std::string op) : op_(std::move(op)) {}

  template <class T>
  auto get(nb::handle object) const {
    return read(object, As<T>{});
  }

 private:
  template <class T>
  struct As {};

  [[noreturn]] void refuse(const char* expected, nb::handle object) const {
    std::string given = nb::inst_name(object).c_str();
    if (nb::isinstance<Value>(object)) {
      const auto& value = nb::cast<const Value&>(object);
      given =
          "a " + std::string(name_of(value.dtype())) + (value.is_weak() ? " number" : " tensor");
    } else if (nb::isinstance<List>(object)) {
      given = "list";
    }
    throw nb::type_error((op_ + ": expected " + expected + ", got " + given).c_str());
  }

  void require_uncounted(const Value& value) const {
    if (!value.is_counted()) return;
    throw ArgumentError(op_ + ": an argument that shapes the graph, such as an axis, cannot be " +
                        "a size that comes from data");
  }

  Value read(nb::handle object, As<Value>) const {
    if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
    if (PyBool_Check(object.ptr())) return object.is(Py_True);
    if (PyFloat_Check(object.ptr())) return nb::cast<double>(object);
    if (PyLong_Check(object.ptr())) return get<int64_t>(object);
    refuse("a tensor or a number", object);
  }

  int64_t read(nb::handle object, As<int64_t>) const {
    if (nb::isinstance<Value>(object)) {
      const auto& value = nb::cast<const Value&>(object);
      require_uncounted(value);
      if (is_integer(value.dtype()) && value.is_uniform()) return specialize(value);
    }
    if (!PyLong_CheckExact(object.ptr())) refuse("an integer", object);
    int64_t integer = 0;
    if (!nb::try_cast(object, integer)) {
      throw ArgumentError(op_ + ": an integer does not fit in 64 bits");
    }
    return integer;
  }

  bool read(nb::handle object, As<bool>) const {
    if (object.is_none()) return false;
    if (!nb::isinstance<Value>(object) && !PyLong_Check(object.ptr())) refuse("a bool", object);
    const Value value = get<Value>(object);
    require_uncounted(value);
    return value.is_literal() ? value.constant_integer() != 0 : guard(value);
  }

  /// The text lives as long as the argument.
  std::string_view read(nb::handle object, As<std::string_view>) const {
    if (!nb::isinstance<nb::str>(object)) refuse("a string", object);
    const char* text = nb::borrow<nb::str>(object).c_str();
    if (text == nullptr) throw nb::python_error();
    return text;
  }
  std::string read(nb::handle object, As<std::string>) const {
    return std::string(get<std::string_view>(object));
  }
  DType read(nb::handle object, As<DType>) const {
    return dtype_named(get<std::string_view>(object));
  }
  Graph read(nb::handle object, As<Graph>) const { return nb::cast<Graph>(object); }

  List read(nb::handle object, As<List>) const {
    if (nb::isinstance<List>(object)) return nb::cast<List>(object);
    if (!nb::isinstance<nb::list>(object)) refuse("a list of tensors", object);
    if (nb::len(object) == 0) throw ArgumentError(op_ + ": the list of tensors is empty");
    return get<std::vector<Value>>(object);
  }

  std::variant<Value, List> read(nb::handle object, As<std::variant<Value, List>>) const {
    if (nb::isinstance<Value>(object)) return get<Value>(object);
    return get<List>(object);
  }

  BoxWeights read(nb::handle object, As<BoxWeights>) const {
    const auto items = get<std::vector<Value>>(object);
    if (items.size() != 4) {
      throw ArgumentError(op_ + ": there must be 4 weights, got " + std::to_string(items.size()));
    }
    return {items[0], items[1], items[2], items[3]};
  }

  Index read(nb::handle object, As<Index>) const {
    if (object.is_none()) return NewAxis{};
    if (object.is(Py_Ellipsis)) return Ellipsis{};
    if (!PySlice_Check(object.ptr())) return get<Value>(object);
    const auto part = [&](const char* name) {
      return get<std::optional<Value>>(nb::getattr(object, name));
    };
    return Slice{part("start"), part("stop"), part("step").value_or(1)};
  }

  template <class T>
  std::optional<T> read(nb::handle object, As<std::optional<T>>) const {
    if (object.is_none()) return std::nullopt;
    return get<T>(object);
  }

  template <class T>
  std::vector<T> read(nb::handle object, As<std::vector<T>>) const {
    std::vector<T> items;
    if (nb::isinstance<nb::list>(object)) {
      for (nb::handle item : object) items.push_back(get<T>(item));
    } else if (!object.is_none()) {
      items.push_back(get<T>(object));
    }
    return items;
  }

  template <class Result, class... Parameters>
  std::function<Result(Parameters...)> read(nb::handle body,
                                            As<std::function<Result(Parameters...)>>) const {
    return [this, body](Parameters... values) { return get<Result>(body(to_python(values)...)); };
  }

  std::string op_;
};

}  // namespace detfuse::python
