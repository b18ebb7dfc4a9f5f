#include "csrc/saved/replay.h"

#include <array>
#include <charconv>
#include <cmath>

#include "csrc/saved/limits.h"
#include "ir/support/interrupt.h"
#include "ir/support/stack.h"
#include "ir/support/work_limit.h"

namespace detfuse::saved {
namespace {

using ir::WorkLimit;

// Each gives a number as Python shows it. So 1, 1.0 and True differ, as do the two zeros.
std::string as_in_python(bool truth) { return truth ? "True" : "False"; }
std::string as_in_python(int64_t integer) { return std::to_string(integer); }
std::string as_in_python(double real) {
  if (std::isnan(real)) return "nan";
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), real).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string number_seen(const Json& item) {
  if (const auto* truth = item.get_if<bool>()) return as_in_python(*truth);
  if (const auto* real = item.get_if<double>()) return as_in_python(*real);
  return as_in_python(item.integer());
}

/// The graph then holds only where `value` is the same.
std::string number_now(const Value& value) {
  if (value.dtype() == DType::Bool) return as_in_python(guard(value));
  if (is_float(value.dtype())) return as_in_python(specialize_real(value));
  return as_in_python(specialize(value));
}

class Replay {
 public:
  Replay(const Record& record, Graph& graph) : record_(record), graph_(graph) {}

  Replayed all(const table::Arguments& inputs) && {
    ensure(inputs.size() == record_.parameters.size(), "a record got other inputs");
    for (size_t i = 0; i < inputs.size(); ++i) {
      check_input(record_.parameters[i], inputs[i]);
      values_[record_.parameter_values[i]] = inputs[i];
    }
    run(record_.steps);
    std::vector<Value> results;
    for (size_t i = 0; i < record_.results.size(); ++i) {
      results.push_back(value_numbered(record_.result_values[i]));
      check_rank("a result", record_.results[i].rank, results.back().rank());
    }
    return {std::move(results), std::move(values_)};
  }

 private:
  void check_input(const Function::Parameter& parameter, const table::Argument& input) const {
    if (const auto* items = std::get_if<table::Arguments>(&input)) {
      for (const table::Argument& item : *items) check_input(parameter, item);
      return;
    }
    const auto* list = std::get_if<List>(&input);
    check_rank(parameter.name, parameter.rank,
               list ? list->item_rank() : std::get<Value>(input).rank());
    const DType dtype = list ? list->dtype() : std::get<Value>(input).dtype();
    if (parameter.dtype.value_or(dtype) != dtype) {
      throw DTypeError(record_.name + ": " + parameter.name + " must be " +
                       std::string(name_of(*parameter.dtype)) + ", as when it was saved, got " +
                       std::string(name_of(dtype)));
    }
  }

  void check_rank(const std::string& what, int64_t then, int64_t now) const {
    if (then == now) return;
    throw ShapeError(record_.name + ": " + what + " had " + std::to_string(then) +
                     " axes when it was recorded, but has " + std::to_string(now));
  }

  template <class Failure>
  void check_same(std::string_view what, const std::string& then, std::string_view now) const {
    if (then == now) return;
    throw Failure(record_.name + ": its Python code used " + std::string(what) + " that was " +
                  then + " when the graph was recorded, but is " + std::string(now) +
                  " for these arguments. Record it again with such arguments");
  }

  void run(const Json::List& steps) {
    for (const Json& step : steps) {
      ir::poll_interrupt();
      WorkLimit::spend();
      const Json::List& parts = step.list();
      const std::string& kind = parts[0].text();
      if (kind == "apply") {
        table::Arguments arguments;
        for (const Json& argument : parts[2].list()) {
          const Json* const runs = argument.find("body");
          arguments.push_back(runs ? body(runs->list()) : decode(argument));
        }
        bind(parts[3], table::apply(parts[1].text(), arguments));
      } else if (kind == "require") {
        graph_.require(value(parts[1]), text(parts[2]));
      } else if (kind == "number") {
        check_same<ShapeError>("a size, number or test", number_seen(parts[2]),
                               number_now(value(parts[1])));
      } else {
        check_same<DTypeError>("a type", parts[2].text(), name_of(value(parts[1]).dtype()));
      }
    }
  }

  /// `fold` runs its body until the types settle, which may take longer than it did.
  table::Argument body(const Json::List& runs) {
    return table::Body([this, &runs, next = size_t{0}](const auto& parameters) mutable {
      const Json::List& parts = runs[std::min(next++, runs.size() - 1)].list();
      const Json::List& names = parts[0].list(parameters.size());
      for (size_t i = 0; i < names.size(); ++i) bind(names[i], parameters[i]);
      run(parts[1].list());
      return decode(parts[2]);
    });
  }

  void bind(const Json& names, const table::Result& result) {
    WorkLimit::spend();
    const auto* const several = std::get_if<std::vector<Value>>(&result);
    if (several == nullptr) {
      values_[number_of(names)] = std::get<Value>(result);
      return;
    }
    check_same<ShapeError>("a count of axes or parts", std::to_string(names.list().size()),
                           std::to_string(several->size()));
    for (size_t i = 0; i < several->size(); ++i) bind(names.list()[i], (*several)[i]);
  }

  /// The only member of an object that stands for something.
  static const Json::Member& tagged(const Json& item) {
    const auto* const members = item.get_if<Json::Object>();
    if (members == nullptr || members->size() != 1) damaged("a step lacks a value");
    return members->front();
  }

  static int64_t number_of(const Json& item) {
    if (tagged(item).key != "value") damaged("a step has " + excerpt(tagged(item).key));
    return tagged(item).value.integer();
  }

  static const std::string& text(const Json& item) {
    WorkLimit::spend_on_search(item.text().size());
    return item.text();
  }

  const table::Argument& numbered(int64_t number) const {
    const auto found = values_.find(number);
    if (found == values_.end()) damaged("no step has made value " + std::to_string(number));
    return found->second;
  }

  const Value& value_numbered(int64_t number) const {
    const auto* const value = std::get_if<Value>(&numbered(number));
    if (value == nullptr) damaged("a list is in the place of a tensor");
    return *value;
  }

  const Value& value(const Json& item) const { return value_numbered(number_of(item)); }

  table::Arguments decode_all(const Json::List& items) const {
    table::Arguments decoded;
    for (const Json& item : items) decoded.push_back(decode(item));
    return decoded;
  }

  table::Argument decode(const Json& item) const {
    WorkLimit::spend();
    if (item.get_if<std::monostate>()) return table::None{};
    if (const auto* truth = item.get_if<bool>()) return *truth;
    if (const auto* integer = item.get_if<int64_t>()) return *integer;
    if (const auto* real = item.get_if<double>()) return *real;
    if (const auto* name = item.get_if<std::string>()) {
      require_at_most(name->size(), kMaxNameBytes, "bytes in one name");
      return text(item);
    }
    if (const auto* items = item.get_if<Json::List>()) return decode_all(*items);
    const auto& [tag, contents] = tagged(item);
    if (tag == "slice") return table::Range{decode_all(contents.list())};
    if (tag == "ellipsis") return Ellipsis{};
    if (tag == "graph") return graph_;
    return numbered(number_of(item));
  }

  const Record& record_;
  Graph& graph_;
  std::map<int64_t, table::Argument> values_;
};

}  // namespace

table::Argument declare(Graph& graph, const std::string& name, const Argument& example) {
  if (const auto* array = std::get_if<Array>(&example)) return graph.input_like(name, *array);
  if (const auto* integer = std::get_if<int64_t>(&example)) return graph.integer(name, *integer);
  if (const auto* real = std::get_if<double>(&example)) return graph.real(name, *real);
  return graph.input_list_like(name, std::get<std::vector<Array>>(example));
}

Replayed replay(const Record& record, Graph& graph, const table::Arguments& inputs) {
  return ir::with_deep_stack([&] {
    const WorkLimit limit(kMaxWork, past_limit(kMaxWork, "units of work in its steps"));
    // Python makes no call of an op that ends in one of these.
    try {
      return Replay(record, graph).all(inputs);
    } catch (const table::KindError& error) {
      damaged(error.what());
    } catch (const InternalError& error) {
      const std::string_view message = error.what();
      damaged(message.substr(message.find(": ") + 2));
    }
  });
}

}  // namespace detfuse::saved
