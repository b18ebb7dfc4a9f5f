#include "runtime/compile/signature.h"

#include <array>

#include "ir/core/printer.h"
#include "ir/support/error.h"

namespace detfuse::runtime {
namespace {

using Field = ir::SymbolRef::Field;

constexpr std::array kKinds{"an array", "a list of arrays", "an integer", "a float"};

size_t kind_of(const ir::Parameter& parameter) {
  if (parameter.tensor != nullptr) return parameter.tensor->is_list() ? 1 : 0;
  return is_float(parameter.type) ? 3 : 2;
}

bool has_usable_sizes(const Array& array) {
  return llvm::all_of(array.shape(), [](int64_t size) { return size <= ir::kMaxSize; });
}

ir::Number symbol_value(Arguments arguments, ir::SymbolRef symbol) {
  const Argument& argument = arguments[symbol.parameter];
  const std::span<const Array> arrays = arrays_of(argument);
  const auto over_items = [&](int64_t total, auto combine) {
    for (const Array& array : arrays) total = combine(total, array.shape()[symbol.axis]);
    return ir::Number{total};
  };
  switch (symbol.field) {
    case Field::Scalar:
      if (const auto* real = std::get_if<double>(&argument)) return ir::Number::of(*real);
      return {std::get<int64_t>(argument)};
    case Field::Size: return {arrays[0].shape()[symbol.axis]};
    case Field::Stride:
      return {arrays[0].shape()[symbol.axis] > 1 ? arrays[0].strides()[symbol.axis] : 0};
    case Field::Named:
    case Field::Count: break;
    case Field::Length: return {std::ssize(arrays)};
    case Field::Rows:
      return over_items(0, [](int64_t sum, int64_t size) {
        if (size > ir::kMaxSize - sum) throw ShapeError("a list has more than 2^48 rows");
        return sum + size;
      });
    case Field::Least:
      return over_items(INT64_MAX, [](int64_t a, int64_t b) { return std::min(a, b); });
    case Field::Most: return over_items(0, [](int64_t a, int64_t b) { return std::max(a, b); });
  }
  return {};
}

}  // namespace

std::span<const Array> arrays_of(const Argument& argument) {
  if (const auto* array = std::get_if<Array>(&argument)) return {array, 1};
  if (const auto* list = std::get_if<std::vector<Array>>(&argument)) return *list;
  return {};
}

TapeValues evaluate(const ir::Tape& tape, Arguments arguments, std::span<const int64_t> counts) {
  TapeValues values(tape.size());
  const auto value_of = [&](ir::SymbolRef symbol) {
    if (symbol.field != Field::Count) return symbol_value(arguments, symbol);
    return ir::Number{symbol.parameter < std::ssize(counts) ? counts[symbol.parameter] : 0};
  };
  tape.run(value_of, values.data());
  return values;
}

Signature::Signature(const ir::Program& program) : name_(program.name) {
  for (const ir::Parameter& parameter : program.parameters) {
    const ir::Tensor* tensor = parameter.tensor;
    parameters_.push_back({parameter.name, kind_of(parameter), parameter.type,
                           tensor ? tensor->rank() - (tensor->is_list() ? 1 : 0) : 0});
  }
  for (const auto& [condition, message, origin] : program.requirements) {
    Requirement& requirement = requirements_.emplace_back();
    requirement.condition = conditions_.add(condition);
    requirement.parts = message.parts;
    requirement.origin = origin;
    requirement.counts_needed = ir::counts_needed(condition);
    for (const ir::Expr value : message.values) {
      requirement.values.emplace_back(messages_.add(value), value->type);
      requirement.needs.push_back(ir::counts_needed(value));
    }
  }
}

bool Signature::fits(const Parameter& parameter, const Argument& argument) const {
  const std::span<const Array> arrays = arrays_of(argument);
  return argument.index() == parameter.kind && (parameter.kind > 1 || !arrays.empty()) &&
         llvm::all_of(arrays, [&](const Array& array) {
           return array.dtype() == parameter.type && array.rank() == parameter.rank &&
                  has_usable_sizes(array);
         });
}

void Signature::refuse(const Parameter& parameter, const Argument& argument) const {
  const std::string must = name_ + ": " + parameter.name + " must ";
  if (argument.index() != parameter.kind) {
    throw ArgumentError(must + "be " + kKinds[parameter.kind] + ", got " +
                        kKinds[argument.index()]);
  }
  for (const Array& array : arrays_of(argument)) {
    if (array.dtype() != parameter.type) {
      throw DTypeError(must + "be " + std::string(name_of(parameter.type)) + ", got " +
                       std::string(name_of(array.dtype())));
    }
    if (array.rank() != parameter.rank) {
      throw ShapeError(must + "have " + std::to_string(parameter.rank) + " axes, got " +
                       std::to_string(array.rank()));
    }
    if (!has_usable_sizes(array)) throw ShapeError(must + "have no size above 2^48");
  }
  throw ArgumentError(must + "hold at least one array");
}

const Signature::Requirement* Signature::first_unmet(Arguments arguments,
                                                     std::span<const int64_t> counts) const {
  if (requirements_.empty()) return nullptr;
  const auto values = evaluate(conditions_, arguments, counts);
  const auto unmet = llvm::find_if(requirements_, [&](const Requirement& r) {
    return r.counts_needed <= counts.size() && values[r.condition].bits == 0;
  });
  return unmet == requirements_.end() ? nullptr : &*unmet;
}

bool Signature::accepts(Arguments arguments) const {
  if (arguments.size() != parameters_.size()) return false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!fits(parameters_[i], arguments[i])) return false;
  }
  try {
    return first_unmet(arguments) == nullptr;
  } catch (const ShapeError&) {
    return false;
  }
}

void Signature::check(Arguments arguments) const {
  if (arguments.size() != parameters_.size()) {
    throw ArgumentError(name_ + ": takes " + std::to_string(parameters_.size()) +
                        " arguments, got " + std::to_string(arguments.size()));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!fits(parameters_[i], arguments[i])) refuse(parameters_[i], arguments[i]);
  }
  check_counts(arguments, {});
}

void Signature::check_counts(Arguments arguments, std::span<const int64_t> counts) const {
  const Requirement* unmet = first_unmet(arguments, counts);
  if (unmet == nullptr) return;
  const auto values = evaluate(messages_, arguments, counts);
  std::string text = unmet->parts[0];
  for (size_t i = 0; i < unmet->values.size(); ++i) {
    const auto [slot, type] = unmet->values[i];
    text += (unmet->needs[i] <= counts.size() ? ir::to_string(values[slot], type) : "?") +
            unmet->parts[i + 1];
  }
  throw ShapeError(text, unmet->origin);
}

std::optional<Device> Signature::device_of(Arguments arguments) const {
  std::optional<Device> device;
  size_t first = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const Array& array : arrays_of(arguments[i])) {
      if (!device) {
        device = array.device();
        first = i;
      } else if (*device != array.device()) {
        throw ArgumentError(name_ + ": arrays must be on one device, but " +
                            parameters_[first].name + " is on " + device->name() + " and " +
                            parameters_[i].name + " is on " + array.device().name());
      }
    }
  }
  return device;
}

}  // namespace detfuse::runtime
