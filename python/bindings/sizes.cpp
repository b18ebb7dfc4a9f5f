#include "python/bindings/sizes.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <utility>

#include "csrc/detail/builder.h"
#include "ir/printer.h"

namespace detfuse::python {
namespace {

using ir::Expr;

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
    steps_.append(nb::make_tuple(kind, name_of(e->type), operands, example(e)));
    return positions_[e] = steps_.size() - 1;
  }

  const nb::list& list() const { return steps_; }

 private:
  nb::object example(Expr e) const {
    const std::optional<ir::Number> number = trace_.example(e);
    if (!number) return nb::none();
    if (e->type == DType::Bool) return nb::bool_(number->bits != 0);
    return is_float(e->type) ? nb::cast(number->real()) : nb::cast(number->bits);
  }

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
