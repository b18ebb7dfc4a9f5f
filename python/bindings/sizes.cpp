#include "python/bindings/sizes.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <utility>

#include "csrc/core/builder.h"
#include "ir/core/printer.h"

namespace detfuse::python {
namespace {

using ir::Expr;

nb::object as_number(std::optional<ir::Number> number, DType type) {
  if (!number) return nb::none();
  if (type == DType::Bool) return nb::bool_(number->bits != 0);
  return is_float(type) ? nb::cast(number->real()) : nb::cast(number->bits);
}

/// Lists uniform expressions, each once and after its operands.
class Steps {
 public:
  explicit Steps(detail::Trace& trace) : trace_(trace) {
    for (const Expr definition : trace.context().definitions()) add(definition);
  }

  size_t add(Expr e) {
    if (const auto known = positions_.find(e); known != positions_.end()) return known->second;
    if (const Expr definition = ir::definition_of(*e.get())) return add(definition);
    std::string_view kind = ir::name_of(e->op);
    nb::list operands;
    for (const Expr operand : e->operands) operands.append(add(operand));
    if (e.is(ir::Op::Symbol)) {
      const auto symbol = ir::SymbolRef::unpack(e->imm);
      if (symbol.field == ir::SymbolRef::Field::Count) {
        kind = "count";
        operands.append(add(trace_.program.counts[symbol.parameter].capacity));
      } else {
        kind = "parameter";
        operands.append(symbol.parameter);
        if (symbol.field == ir::SymbolRef::Field::Size) operands.append(symbol.axis);
      }
    }
    const nb::object example = as_number(trace_.example(e), e->type);
    steps_.append(nb::make_tuple(kind, name_of(e->type), operands, example));
    return positions_[e] = steps_.size() - 1;
  }

  const nb::list& list() const { return steps_; }

 private:
  detail::Trace& trace_;
  llvm::DenseMap<Expr, size_t> positions_;
  nb::list steps_;
};

}  // namespace

Value input_sized(Graph& graph, std::string name, std::string_view dtype,
                  const std::vector<std::optional<int64_t>>& examples) {
  Value input =
      graph.input(std::move(name), dtype_named(dtype), std::vector(examples.size(), kAny));
  detail::Builder b("input", graph);
  const ir::Exprs shape = b.tensor(input).shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto& size = examples[axis]) b.trace().set_example(shape[axis], {*size});
  }
  return input;
}

nb::object example_of(const Value& number, std::optional<int64_t> unknown) {
  detail::Builder b("example", number);
  const Expr e = b.uniform(number, "the value");
  if (!unknown) return as_number(b.trace().example(e), e->type);
  ir::Rewriter filled(b.context(), [&](Expr node, ir::Rewriter& /*self*/) {
    return node.is(ir::Op::Symbol) && !b.trace().example(node) ? ir::literal(node, *unknown)
                                                               : Expr();
  });
  return as_number(b.trace().example(filled(e)), e->type);
}

std::pair<int64_t, int64_t> range_of(const Value& integer) {
  const ir::Interval range = detail::Builder("range", integer).scalar(integer, "the value")->range;
  return {range.min, range.max};
}

std::vector<std::pair<int, std::optional<int>>> symbols_of(const Value& number) {
  using Field = ir::SymbolRef::Field;
  detail::Builder b("symbols", number);
  std::vector<std::pair<int, std::optional<int>>> symbols;
  for (const Expr e : ir::nodes_of(b.uniform(number, "the value"))) {
    if (!e.is(ir::Op::Symbol)) continue;
    const auto symbol = ir::SymbolRef::unpack(e->imm);
    if (symbol.field != Field::Scalar && symbol.field != Field::Size) return {};
    symbols.emplace_back(symbol.parameter, symbol.field == Field::Size
                                               ? std::optional<int>(symbol.axis)
                                               : std::nullopt);
  }
  return symbols;
}

nb::object describe_sizes(const Graph& graph, const std::vector<Value>& outputs) {
  detail::Builder b("output", graph);
  Steps steps(b.trace());
  nb::list shapes;
  for (const Value& output : outputs) {
    nb::list shape;
    for (const Expr size : b.tensor(output).shape) shape.append(steps.add(size));
    shapes.append(shape);
  }
  nb::list requirements;
  for (const auto& [condition, message, origin] : b.trace().program.requirements) {
    for (const Expr part : ir::conjuncts(condition)) {
      requirements.append(nb::make_tuple(steps.add(part), b.trace().render(message)));
    }
  }
  return nb::make_tuple(steps.list(), requirements, shapes);
}

}  // namespace detfuse::python
