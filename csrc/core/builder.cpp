#include "csrc/core/builder.h"

#include "csrc/core/promotion.h"
#include "ir/support/work_limit.h"

namespace detfuse::detail {

using ir::Op;

namespace {

/// An op adds one stage or a few, and its gradient about twice as many.
constexpr int64_t kMaxStages = 250'000;

/// Whether an axis of `own` elements broadcasts to one of `size`.
Expr fits(Expr own, Expr size) { return eq(own, size) | eq(own, 1); }

}  // namespace

Expr Source::broadcast_at(Indices position) const {
  Exprs indices(position.end() - rank(), position.end());
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis].equals(1)) indices[axis] = context->integer(0);
  }
  return (*this)(indices);
}

Expr lookup(const Source& x, Indices indices, Expr fill) {
  Expr exists = x.context->boolean(true);
  for (const auto [index, size] : llvm::zip(indices, x.shape)) {
    exists = exists & in_range(index, size);
  }
  return x(indices, exists, fill);
}

Expr has_shape(const Source& x, Indices shape) {
  Expr all = x.context->boolean(x.rank() == shape.size());
  for (const auto [size, wanted] : llvm::zip(x.shape, shape)) {
    if (wanted) all = all & eq(size, wanted);
  }
  return all;
}

Builder::Builder(std::string_view op, llvm::ArrayRef<Value> operands) : op_(op) {
  for (const Value& operand : operands) {
    if (!trace_) trace_ = operand.trace_;
  }
  only_literals_ = trace_ == nullptr;
  if (only_literals_) trace_ = std::make_shared<Trace>("literals");
}

Builder Builder::of_list(std::string_view op, const List& list) {
  return list.trace_ ? Builder(op, Graph(list.trace_)) : Builder(op, list.items_);
}

Graph Builder::graph() const {
  if (only_literals_) fail<ArgumentError>("expected a value of a graph, got only plain numbers");
  return Graph(trace_);
}

void Builder::check_graph(const std::shared_ptr<Trace>& other) const {
  if (other && other != trace_) fail<ArgumentError>("the operands belong to different graphs");
}

Source Builder::tensor(const Value& x) { return tensor(x, strong_type(x)); }

Source Builder::tensor(const Value& x, DType type) {
  if (only_literals_) fail<ArgumentError>("expected a tensor, got a plain number");
  check_graph(x.trace_);
  if (!x.is_tensor()) return map({}, [&](Indices) { return cast(scalar(x, "input"), type); });
  const Source input = source(x.tensor_);
  if (type == input.type()) return input;
  return map(input.shape, [&](Indices at) { return cast(input(at), type); });
}

Expr Builder::scalar(const Value& x, std::string_view what) {
  if (x.is_literal()) return context().constant({x.bits_}, x.dtype_);
  check_graph(x.trace_);
  if (x.is_tensor()) {
    const Source input = source(x.tensor_);
    if (input.rank() != 0) fail<ShapeError>(what, " must be a scalar, got shape ", input.shape);
    return input({});
  }
  for (const Expr var : x.scalar_->vars) {
    if (!llvm::is_contained(trace_->open_indices, var)) {
      fail<ArgumentError>(what, " depends on an index of a compute, reduce or fold that has ended");
    }
  }
  return trace_->resolve(Expr(x.scalar_));
}

Expr Builder::index(const Value& x, std::string_view what) {
  if (!is_integer(x.dtype())) fail<DTypeError>(what, " must be an integer, got ", x.dtype());
  return cast(scalar(x, what), DType::Int64);
}

Expr Builder::element(const Value& x, DType type, std::string_view what) {
  const Expr e = scalar(x, what);
  if (is_integer(type) && e.is(Op::Const)) {
    const double number = ir::convert({e->imm}, e->type, DType::Float64).real();
    const ir::Interval range = ir::Interval::of(type);
    if (!(number >= static_cast<double>(range.min) && number <= static_cast<double>(range.max))) {
      fail<ArgumentError>(what, " is ", e, ", which does not fit in ", type);
    }
  }
  return cast(e, type);
}

Expr Builder::uniform(const Value& x, std::string_view what) {
  if (!x.is_uniform()) {
    fail<ArgumentError>(what, " must be a number or an expression of sizes, got ",
                        varies(x) ? "a value that depends on a loop index" : "a tensor's data");
  }
  return scalar(x, what);
}

Expr Builder::uniform_integer(const Value& x, std::string_view what) {
  uniform(x, what);
  return index(x, what);
}

Exprs Builder::sizes(const Shape& shape, std::string_view what) {
  Exprs result;
  for (const Value& size : shape) result.push_back(uniform_integer(size, what));
  for (const Expr size : result) require(ge(size, 0), what, " must not be negative, got ", result);
  return result;
}

const ir::Tensor* Builder::list_argument(const List& list) const {
  check_graph(list.trace_);
  return list.tensor_;
}

std::vector<Source> Builder::items(const List& list) {
  if (list.items_.empty()) fail<ArgumentError>("expected at least one tensor, got an empty list");
  const DType type = list.dtype();
  std::vector<Source> sources;
  for (const Value& item : list.items_) {
    sources.push_back(tensor(item, type));
    if (sources.back().rank() != sources[0].rank()) {
      fail<ShapeError>("the tensors of a list must have one rank, got ", sources[0].shape, " and ",
                       sources.back().shape);
    }
  }
  return sources;
}

const ir::Tensor* Builder::table(const List& list) {
  if (const ir::Tensor* argument = list_argument(list)) return argument;
  llvm::SmallVector<const ir::Tensor*> tensors;
  for (const Source& item : items(list)) tensors.push_back(item.tensor);
  return context().choice("list", tensors);
}

size_t Builder::axis(int64_t dim, size_t rank) const {
  const int64_t count = std::max<int64_t>(static_cast<int64_t>(rank), 1);
  if (dim < -count || dim >= count) {
    fail<ShapeError>("dim must be in ", -count, "..", count - 1, ", got ", dim);
  }
  return dim < 0 ? dim + count : dim;
}

llvm::SmallVector<bool> Builder::axes(const Dims& dims, size_t rank) const {
  llvm::SmallVector<bool> named(std::max<size_t>(rank, 1), false);
  for (const int64_t dim : dims) {
    if (std::exchange(named[axis(dim, rank)], true)) {
      fail<ArgumentError>("dim ", axis(dim, rank), " is given twice");
    }
  }
  named.resize(rank);
  return named;
}

size_t Builder::option(std::string_view what, std::string_view text,
                       std::initializer_list<std::string_view> options) const {
  if (const auto* found = llvm::find(options, text); found != options.end()) {
    return found - options.begin();
  }
  std::string known;
  for (const std::string_view name : options) {
    known.append(known.empty() ? "\"" : ", \"").append(name).append("\"");
  }
  fail<ArgumentError>(what, " must be one of ", known, ", got \"", text, "\"");
}

void Builder::require_float(const Source& x, std::string_view what) const {
  if (!is_float(x.type())) fail<DTypeError>(what, " must be floating point, got ", x.type());
}

bool Builder::adopt(Expr condition) {
  if (trace_->example(condition) != ir::Number{1}) return false;
  require(condition, "the graph was built for sizes and scalars that these arguments do not have");
  return true;
}

ir::Number Builder::specialize(Expr e, std::string_view what) {
  const std::optional<ir::Number> number = trace_->example(e);
  const bool counted = ir::counts_needed(e) > 0;
  if (counted || !number) {
    fail<ArgumentError>(what, " must be known when the graph is built, but it depends on a size ",
                        counted ? "that comes from data" : "or a scalar that has no example");
  }
  const Expr fixed = context().constant(*number, e->type);
  const auto bits = [](Expr x) {
    return is_float(x->type) ? bitcast(cast(x, DType::Float64), DType::Int64) : x;
  };
  const Expr same = e->type != DType::Bool ? eq(bits(e), bits(fixed)) : fixed.equals(1) ? e : ~e;
  require(same, "the graph was built for ", what, " = ", fixed, ", got ", e);
  return *number;
}

/// Whether it is left to each call if `own` is `size` or stretches to it, because one of them comes
/// from data. A size that the host knows is left so unless it is 1 for the examples.
bool Builder::may_stretch(Expr own, Expr size) const {
  if (own == size || (size->range.max <= 1 && own->range.max > 1)) return false;
  if (ir::counts_needed(own) > 0) return own->range.min <= 1;
  return ir::counts_needed(size) > 0 && !own.is(Op::Const) && trace_->example(own) != ir::Number{1};
}

/// `x` with `size` elements on an axis that has either as many or one.
Source Builder::fitted(const Source& x, size_t axis, Expr size) {
  const Source whole = source(x.tensor);
  const Expr own = whole.shape[axis];
  Source result = map(with(whole.shape, axis, size), [&](Indices at) {
    const Expr index = at[axis] * cast(ne(own, 1), DType::Int64);
    return whole(with(at, axis, index), in_range(index, own));
  });
  result.shape = with(x.shape, axis, size);
  return result;
}

Source Builder::stretch(Source x, Indices shape, llvm::function_ref<void(Expr)> demand) {
  shape = shape.take_back(x.rank());
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Expr own = trace_->resolve(x.shape[axis]);
    // Where both are 1 by example alone they are taken to be equal, as in broadcasting.
    const bool both_one = trace_->example(shape[axis]) == ir::Number{1};
    if (own.equals(1) || (!both_one && adopt(eq(own, 1)))) {
      x.shape[axis] = integer(1);
    } else if (may_stretch(own, shape[axis])) {
      demand(fits(own, shape[axis]));
      x = fitted(x, axis, shape[axis]);
    } else {
      demand(eq(own, shape[axis]));
    }
  }
  return x;
}

Exprs Builder::broadcast(llvm::MutableArrayRef<Source> sources) {
  size_t rank = 0;
  for (const Source& input : sources) rank = std::max(rank, input.rank());
  const Expr one = integer(1);
  const auto is_one = [&](Expr size) { return trace_->example(size) == ir::Number{1}; };
  const auto is_required = [&](Expr condition) {
    ir::WorkLimit::spend_on_search(trace_->program.requirements.size());
    return llvm::any_of(trace_->program.requirements,
                        [condition](const auto& known) { return known.condition == condition; });
  };
  Exprs shape(rank, one);
  for (size_t back = 1; back <= rank; ++back) {
    // The size that the others must meet. Sizes that are all 1 by example alone are taken to be
    // equal, so that a count which happens to be 1 stays free.
    const Source* lead = nullptr;
    Expr& size = shape[rank - back];
    for (const Source& input : sources) {
      if (input.rank() < back) continue;
      const Expr own = trace_->resolve(input.shape[input.rank() - back]);
      if (own == one) continue;
      if (lead != nullptr && !is_one(size)) {
        if (is_one(own) || !may_stretch(size, own) || is_required(fits(own, size))) continue;
        if (may_stretch(own, size) && !is_required(fits(size, own))) {
          require(fits(own, size) | eq(size, 1), "shapes ", lead->shape, " and ", input.shape,
                  " do not broadcast");
          // Unlike a select, this rises with both sizes, and so has a capacity.
          size = max(size, own) * min(1, min(size, own));
          continue;
        }
      } else if (lead != nullptr && is_one(own)) {
        continue;
      }
      lead = &input;
      size = own;
    }
    for (Source& input : sources) {
      if (input.rank() < back) continue;
      Expr& own = input.shape[input.rank() - back];
      own = trace_->resolve(own);
      if (own == one || own == size) continue;
      const Expr wanted = is_one(own) && !is_one(size) ? one : size;
      const auto [first, second] = std::minmax<const Source*>({lead, &input});
      if (may_stretch(own, size)) {
        require(fits(own, size), "shapes ", first->shape, " and ", second->shape,
                " do not broadcast");
        input = fitted(input, input.rank() - back, size);
        continue;
      }
      require(eq(own, wanted), "shapes ", first->shape, " and ", second->shape, " do not broadcast",
              wanted == one ? " as the examples did" : "");
      if (wanted == one) own = one;
      size = own != one && own.is(Op::Const) ? own : trace_->resolve(size);
    }
  }
  return shape;
}

Exprs Builder::domain(Indices shape) {
  if (shape.size() > ir::kMaxRank) {
    fail<ShapeError>("a tensor has at most ", ir::kMaxRank, " axes, got ", shape.size());
  }
  if (context().tensor_count() >= kMaxStages) {
    fail<ArgumentError>("a graph has at most ", kMaxStages,
                        " stages; write long loops with reduce or fold, or split the function");
  }
  Exprs vars;
  for (const Expr size : shape) vars.push_back(context().axis(trace_->resolve(size)));
  return vars;
}

Source Builder::map(Indices shape, llvm::function_ref<Expr(Indices)> body) {
  const Exprs vars = domain(shape);
  const Expr result = body(vars);
  require_closed(result, vars);
  return source(context().map(op_, vars, result));
}

void Builder::require_closed(Expr e, Indices axes) const {
  if (llvm::all_of(e->vars, [&](Expr var) { return llvm::is_contained(axes, var); })) return;
  fail<ArgumentError>("a tensor cannot depend on the index of an enclosing compute, reduce or ",
                      "fold; inside a body, work on single elements");
}

void Builder::check(ir::Check check) {
  check.op = op_;
  check.origin = context().origin;
  check.order = context().tensor_count();
  trace_->program.checks.push_back(std::move(check));
}

Source Builder::detached(const Source& x) {
  if (!is_float(x.type())) return x;
  Source view = map(source(x.tensor).shape, x);
  trace_->program.surrogates[view.tensor->id] = nullptr;
  view.shape = x.shape;
  return view;
}

Source Builder::with_gradient(const Source& stage, llvm::function_ref<Source()> surrogate) {
  if (!is_float(stage.type())) return stage;
  const uint32_t first = context().tensor_count();
  const ir::Tensor* stand_in = surrogate().tensor;
  trace_->program.exempt_from(first);
  trace_->program.surrogates[stage.tensor->id] = stand_in;
  return stage;
}

Source Builder::source(const ir::Tensor* tensor) {
  Source result{&context(), tensor, {}};
  for (const Expr size : tensor->shape) result.shape.push_back(trace_->resolve(size));
  return result;
}

Value Builder::value(const Source& x) {
  Exprs shape = x.tensor->shape;
  for (Expr& size : shape) size = trace_->shortened(size);
  Value result;
  result.trace_ = trace_;
  result.tensor_ = shape == x.tensor->shape ? x.tensor : map(shape, [&](Indices at) {
                                                           return lookup(source(x.tensor), at);
                                                         }).tensor;
  result.dtype_ = x.type();
  result.weak_ = false;
  return result;
}

Value Builder::value(Expr scalar, bool weak) const {
  Value result;
  result.dtype_ = scalar->type;
  result.weak_ = weak;
  if (only_literals_) {
    ensure(scalar.is(Op::Const), "an op on literals did not fold");
    result.bits_ = scalar->imm;
  } else {
    result.trace_ = trace_;
    const bool is_size = scalar->uniform && scalar->type == DType::Int64;
    result.scalar_ = (is_size ? trace_->shortened(scalar) : scalar).get();
  }
  return result;
}

Value Builder::scalar_result(Expr e) {
  if (e.is(ir::Op::Load)) trace_->program.load_origins.try_emplace(e, context().origin);
  return trace_->open_bodies > 0 ? value(e) : map_value({}, [&](Indices) { return e; });
}

void Builder::append(ir::Message& text, Indices shape) {
  ir::WorkLimit::spend(std::ssize(shape));
  text << "[";
  for (size_t axis = 0; axis < shape.size(); ++axis) text << (axis > 0 ? ", " : "") << shape[axis];
  text << "]";
}

}  // namespace detfuse::detail
