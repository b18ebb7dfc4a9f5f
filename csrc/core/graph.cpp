#include "csrc/core/graph.h"

#include "csrc/core/builder.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Indices;
using detail::Source;

int next_parameter(const Builder& b) {
  return static_cast<int>(b.trace().program.parameters.size());
}

const ir::Tensor* declare_array(Builder& b, std::string name, DType dtype, size_t rank, bool list) {
  if (rank > ir::kMaxRank) {
    b.fail<ShapeError>(name, " has ", rank, " axes, but a tensor has at most ", ir::kMaxRank);
  }
  const ir::Tensor* tensor = list ? b.context().input_list(name, next_parameter(b), dtype, rank)
                                  : b.context().input(name, next_parameter(b), dtype, rank);
  b.trace().program.parameters.push_back({std::move(name), tensor, dtype});
  return tensor;
}

Value declare_scalar(Builder& b, std::string name, DType dtype, std::optional<ir::Number> example) {
  const Expr symbol = b.context().symbol({next_parameter(b)}, dtype);
  b.trace().program.parameters.push_back({std::move(name), nullptr, dtype});
  if (example) b.trace().set_example(symbol, *example);
  return b.value(symbol, true);
}

/// A declared shape, for messages. Throws if it is not a valid one.
std::string describe(const Builder& b, const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) {
    if (size < kAny || size > ir::kMaxSize) {
      b.fail<ShapeError>("a declared size must be kAny or in 0..2^48, got ", size);
    }
    text += text.empty() ? "" : ", ";
    text += size == kAny ? "any" : std::to_string(size);
  }
  return "[" + text + "]";
}

Expr matches(const Builder& b, Indices sizes, const std::vector<int64_t>& declared) {
  Expr all = b.context().boolean(true);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (declared[axis] != kAny) all = all & eq(sizes[axis], declared[axis]);
  }
  return all;
}

}  // namespace

Graph::Graph(std::string name) : trace_(std::make_shared<detail::Trace>(std::move(name))) {}

Value Graph::input(std::string name, DType dtype, const std::vector<int64_t>& shape) {
  Builder b(trace_->program.name, *this);
  const std::string declared = describe(b, shape);
  const ir::Tensor* tensor = declare_array(b, std::move(name), dtype, shape.size(), false);
  b.require(matches(b, tensor->shape, shape), tensor->name, " must be ", declared, ", got ",
            tensor->shape);
  return b.value(b.source(tensor));
}

Value Graph::input_like(std::string name, const Array& example) {
  Builder b(trace_->program.name, *this);
  const ir::Tensor* tensor =
      declare_array(b, std::move(name), example.dtype(), example.rank(), false);
  for (size_t axis = 0; axis < example.rank(); ++axis) {
    trace_->set_example(tensor->shape[axis], {example.shape()[axis]});
  }
  return b.value(b.source(tensor));
}

List Graph::input_list(std::string name, DType dtype, const std::vector<int64_t>& item_shape) {
  Builder b(trace_->program.name, *this);
  const std::string declared = describe(b, item_shape);
  const ir::Tensor* list = declare_array(b, std::move(name), dtype, item_shape.size(), true);
  b.require(matches(b, list->least, item_shape) & matches(b, list->most, item_shape),
            "each item of ", list->name, " must be ", declared, ", got sizes from ", list->least,
            " to ", list->most);
  return b.list(list);
}

List Graph::input_list_like(std::string name, const std::vector<Array>& example) {
  Builder b(trace_->program.name, *this);
  if (example.empty()) b.fail<ArgumentError>(name, " must hold at least one array");
  const Array& first = example[0];
  std::vector<int64_t> least = first.shape();
  std::vector<int64_t> most = first.shape();
  int64_t rows = 0;
  for (const Array& item : example) {
    if (item.dtype() != first.dtype()) {
      b.fail<DTypeError>("the items of ", name, " must have one type, got ", first.dtype(), " and ",
                         item.dtype());
    }
    if (item.rank() != first.rank()) {
      b.fail<ShapeError>("the items of ", name, " must have one rank, got ", first.rank(), " and ",
                         item.rank());
    }
    for (size_t axis = 0; axis < item.rank(); ++axis) {
      least[axis] = std::min(least[axis], item.shape()[axis]);
      most[axis] = std::max(most[axis], item.shape()[axis]);
    }
    if (item.rank() > 0) rows += item.shape()[0];
  }

  const ir::Tensor* list = declare_array(b, std::move(name), first.dtype(), first.rank(), true);
  trace_->set_example(list->shape[0], {static_cast<int64_t>(example.size())});
  trace_->set_example(list->rows, {rows});
  for (size_t axis = 0; axis < first.rank(); ++axis) {
    trace_->set_example(list->least[axis], {least[axis]});
    trace_->set_example(list->most[axis], {most[axis]});
  }
  return b.list(list);
}

Value Graph::integer(std::string name, std::optional<int64_t> example) {
  Builder b(trace_->program.name, *this);
  return declare_scalar(b, std::move(name), DType::Int64,
                        example ? std::optional(ir::Number{*example}) : std::nullopt);
}

Value Graph::real(std::string name, std::optional<double> example) {
  Builder b(trace_->program.name, *this);
  return declare_scalar(b, std::move(name), DType::Float64,
                        example ? std::optional(ir::Number::of(*example)) : std::nullopt);
}

void Graph::require(const Value& condition, std::string_view message) {
  Builder b(trace_->program.name, *this);
  b.require(cast(b.uniform(condition, "a requirement"), DType::Bool), message);
}

void Graph::set_origin(std::vector<SourceLine> calls) {
  Origin& origin = trace_->context().origin;
  if (calls.empty()) {
    origin = nullptr;
  } else if (!origin || *origin != calls) {
    origin = std::make_shared<const std::vector<SourceLine>>(std::move(calls));
  }
}

ir::Program Graph::program(const std::vector<Value>& outputs) const {
  Builder b("output", *this);
  std::vector<const ir::Tensor*> tensors;
  for (const Value& output : outputs) {
    Source result = b.tensor(output, output.dtype());
    if (result.tensor->kind != ir::Tensor::Kind::Map ||
        llvm::is_contained(tensors, result.tensor)) {
      result = b.map(result.shape, [&](Indices at) { return result(at); });
    }
    tensors.push_back(result.tensor);
  }
  ir::Program finished = trace_->program;
  finished.outputs = std::move(tensors);
  return finished;
}

Pipeline Graph::compile(const std::vector<Value>& outputs) const {
  return Pipeline(program(outputs));
}

bool guard(const Value& condition) {
  Builder b("guard", condition);
  const Expr truth = cast(b.uniform(condition, "the condition"), DType::Bool);
  return b.specialize(truth, "the condition").bits != 0;
}

int64_t specialize(const Value& integer) {
  Builder b("specialize", integer);
  if (integer.dtype() == DType::Bool) return guard(integer) ? 1 : 0;
  return b.specialize(b.uniform_integer(integer, "the value"), "the value").bits;
}

double specialize_real(const Value& number) {
  Builder b("specialize", number);
  const Expr e = b.uniform(number, "the value");
  return ir::convert(b.specialize(e, "the value"), e->type, DType::Float64).real();
}

}  // namespace detfuse
