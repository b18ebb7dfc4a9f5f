#include "csrc/table/reader.h"

#include <array>

namespace detfuse::table {
namespace {

/// Kinds go by their names in Python.
std::string kind_of(const Argument& given) {
  if (const auto* value = std::get_if<Value>(&given)) {
    return "a " + std::string(name_of(value->dtype())) + (value->is_weak() ? " number" : " tensor");
  }
  if (const auto* foreign = std::get_if<Foreign>(&given)) return foreign->type;
  constexpr std::array kNames{"NoneType", "bool",  "int",   "float",    "str",  "",
                              "list",     "Graph", "slice", "ellipsis", "list", "function"};
  return kNames.at(given.index());
}

}  // namespace

void Reader::refuse(std::string_view expected, const Argument& given) const {
  throw KindError(std::string(op_) + ": expected " + std::string(expected) + ", got " +
                  kind_of(given));
}

void Reader::fail(const std::string& message) const {
  throw ArgumentError(std::string(op_) + ": " + message);
}

void Reader::require_uncounted(const Value& value) const {
  if (!value.is_counted()) return;
  fail("an argument that shapes the graph, such as an axis, cannot be a size that comes from data");
}

Value Reader::read(const Argument& given, As<Value>) const {
  if (const auto* truth = std::get_if<bool>(&given)) return *truth;
  if (const auto* integer = std::get_if<int64_t>(&given)) return *integer;
  if (const auto* real = std::get_if<double>(&given)) return *real;
  return held<Value>(given, "a tensor or a number");
}

int64_t Reader::read(const Argument& given, As<int64_t>) const {
  if (const auto* value = std::get_if<Value>(&given)) {
    require_uncounted(*value);
    if (is_integer(value->dtype()) && value->is_uniform()) return specialize(*value);
  }
  return held<int64_t>(given, "an integer");
}

bool Reader::read(const Argument& given, As<bool>) const {
  if (std::holds_alternative<None>(given)) return false;
  if (const auto* truth = std::get_if<bool>(&given)) return *truth;
  if (const auto* integer = std::get_if<int64_t>(&given)) return *integer != 0;
  const auto& value = held<Value>(given, "a bool");
  require_uncounted(value);
  return value.is_literal() ? value.constant_integer() != 0 : guard(value);
}

std::string_view Reader::read(const Argument& given, As<std::string_view>) const {
  return held<std::string>(given, "a string");
}

std::string Reader::read(const Argument& given, As<std::string>) const {
  return held<std::string>(given, "a string");
}

DType Reader::read(const Argument& given, As<DType>) const {
  const auto name = get<std::string_view>(given);
  for (int number = 0; number <= static_cast<int>(DType::Float64); ++number) {
    if (name_of(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  internal_error("no element type is named " + std::string(name));
}

Graph Reader::read(const Argument& given, As<Graph>) const { return held<Graph>(given, "a graph"); }

List Reader::read(const Argument& given, As<List>) const {
  if (const auto* list = std::get_if<List>(&given)) return *list;
  if (held<Arguments>(given, "a list of tensors").empty()) fail("the list of tensors is empty");
  return get<std::vector<Value>>(given);
}

std::variant<Value, List> Reader::read(const Argument& given, As<std::variant<Value, List>>) const {
  if (const auto* value = std::get_if<Value>(&given)) return *value;
  return get<List>(given);
}

BoxWeights Reader::read(const Argument& given, As<BoxWeights>) const {
  const auto items = get<std::vector<Value>>(given);
  if (items.size() != 4) fail("there must be 4 weights, got " + std::to_string(items.size()));
  return {items[0], items[1], items[2], items[3]};
}

Index Reader::read(const Argument& given, As<Index>) const {
  if (std::holds_alternative<None>(given)) return NewAxis{};
  if (std::holds_alternative<Ellipsis>(given)) return Ellipsis{};
  const auto* range = std::get_if<Range>(&given);
  if (range == nullptr) return get<Value>(given);
  if (range->parts.size() != 3) fail("a slice has a start, a stop and a step");
  const auto part = [&](size_t i) { return get<std::optional<Value>>(range->parts[i]); };
  return Slice{part(0), part(1), part(2).value_or(1)};
}

}  // namespace detfuse::table
