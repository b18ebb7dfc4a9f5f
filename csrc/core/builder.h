#pragma once

#include "csrc/core/graph.h"
#include "csrc/core/trace.h"
#include "ir/core/builder.h"
#include "ir/support/error.h"

/// What an op is written with. An op has no kernel of its own: it checks its arguments, and adds
/// stages of IR to the graph. A whole op reads:
///
///     Value doubled(const Value& x) {
///       Builder b("doubled", x);
///       const Source input = b.tensor(x);
///       return b.map_value(input.shape, [&](Indices at) { return input(at) * 2; });
///     }
namespace detfuse::detail {

using ir::Expr;
using ir::Exprs;
using Indices = llvm::ArrayRef<Expr>;

/// A tensor as an op reads it.
struct Source {
  ir::Context* context = nullptr;
  const ir::Tensor* tensor = nullptr;
  /// With the bindings applied that there were when it was made.
  Exprs shape;

  DType type() const { return tensor->type; }
  size_t rank() const { return shape.size(); }
  Expr operator()(Indices indices, Expr mask = {}, Expr fill = {}) const {
    return ir::load(*context, tensor, indices, mask, fill);
  }
  /// The element for a position in a shape that `Builder::broadcast` gave.
  Expr broadcast_at(Indices position) const;
};

/// `indices` with one of them replaced.
inline Exprs with(Indices indices, size_t axis, Expr index) {
  Exprs result(indices.begin(), indices.end());
  result[axis] = index;
  return result;
}

inline Exprs followed_by(Indices indices, Expr last) {
  Exprs result(indices.begin(), indices.end());
  result.push_back(last);
  return result;
}
inline Exprs with_last(Indices indices, Expr last) {
  return followed_by(indices.drop_back(), last);
}

/// x[indices], or `fill` (by default 0) if there is no such element. It needs no bounds check.
Expr lookup(const Source& x, Indices indices, Expr fill = {});

/// Whether `x` has `shape`, in which null stands for any size.
Expr has_shape(const Source& x, Indices shape);

/// Adds one op to a graph. It turns the op's arguments into IR, and puts the op's name on its
/// stages and at the head of its errors.
///
/// A message is a sequence of text, integers, types, uniform expressions and shapes.
class Builder {
 public:
  /// Works in the graph of `operands`. If they are all literals, so are the scalars that it makes.
  Builder(std::string_view op, llvm::ArrayRef<Value> operands);
  Builder(std::string_view op, const Graph& graph) : op_(op), trace_(graph.trace_) {}
  /// Works in the graph of a list.
  static Builder of_list(std::string_view op, const List& list);

  const std::string& op() const { return op_; }
  Trace& trace() const { return *trace_; }
  ir::Context& context() const { return trace_->context(); }
  Graph graph() const;
  Expr integer(int64_t value) const { return context().integer(value); }

  // Arguments. `what` names the argument in errors.

  /// A scalar becomes a 0-d tensor, and a weak one takes the default type of its kind.
  Source tensor(const Value& x);
  Source tensor(const Value& x, DType type);
  /// A literal, a scalar or a 0-d tensor, in its own type.
  Expr scalar(const Value& x, std::string_view what);
  /// The same, for one that must be an integer; as int64.
  Expr index(const Value& x, std::string_view what);
  /// The same, as an element of a tensor of `type`. A constant must be in an integer type's range.
  Expr element(const Value& x, DType type, std::string_view what);
  /// A number that the host knows, in its own type or as int64.
  Expr uniform(const Value& x, std::string_view what);
  Expr uniform_integer(const Value& x, std::string_view what);
  /// Sizes, which are required not to be negative.
  Exprs sizes(const Shape& shape, std::string_view what);
  /// The InputList behind a list argument; null for a fixed list.
  const ir::Tensor* list_argument(const List& list) const;
  /// The items of a fixed list, which must be of one rank, promoted to one type.
  std::vector<Source> items(const List& list);
  /// The InputList or a Choice, to load from.
  const ir::Tensor* table(const List& list);
  /// `dim` counted from the front. A 0-d tensor takes 0 and -1, as in PyTorch.
  size_t axis(int64_t dim, size_t rank) const;
  /// Which axes `dims` names. None may be named twice.
  llvm::SmallVector<bool> axes(const Dims& dims, size_t rank) const;
  /// The position of `text` among `options`.
  size_t option(std::string_view what, std::string_view text,
                std::initializer_list<std::string_view> options) const;
  void require_float(const Source& x, std::string_view what) const;

  // Sizes.

  template <class... Parts>
  void require(Expr condition, const Parts&... parts) {
    if (!condition.equals(1)) trace_->require(condition, message(parts...));
  }
  /// True if `condition` holds for the examples, in which case every call is required to meet it.
  /// Otherwise nothing is required.
  bool adopt(Expr condition);
  /// The value of a uniform expression for the examples, which is then required of every call.
  ir::Number specialize(Expr e, std::string_view what);
  /// The shape that `sources` broadcast to. Their own shapes get a constant 1 where they stretch. A
  /// size that comes from data stretches at each call in which it is 1. A source may so be replaced
  /// by a stretched copy: read from those that are left in `sources`.
  Exprs broadcast(llvm::MutableArrayRef<Source> sources);
  /// `x`, for `broadcast_at` to read at positions in `shape`, which has at least as many axes.
  /// `demand` must require the conditions that it is given.
  Source stretch(Source x, Indices shape, llvm::function_ref<void(Expr)> demand);

  template <class Failure, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Failure(trace_->render(message(parts...)));
  }

  // Results.

  /// A new Var for each size.
  Exprs domain(Indices shape);
  Source map(Indices shape, llvm::function_ref<Expr(Indices)> body);
  /// Throws unless a stage over `axes` can compute `e`.
  void require_closed(Expr e, Indices axes) const;
  /// Adds a check, under this op's name and at its place in program order.
  void check(ir::Check check);
  /// `x`, through which no gradient passes.
  Source detached(const Source& x);
  /// Gives `stage`, which this op has just made, the gradient of what `surrogate` builds: a float
  /// tensor of its shape. That is never computed for its own sake, so only its derivative need be
  /// right, and its loads are not checked. It may read `stage` through `detached`.
  Source with_gradient(const Source& stage, llvm::function_ref<Source()> surrogate);
  Source source(const ir::Tensor* tensor);
  Value value(const Source& x);
  Value value(Expr scalar, bool weak = false) const;
  Value map_value(Indices shape, llvm::function_ref<Expr(Indices)> body) {
    return value(map(shape, body));
  }
  /// A scalar inside the body of a primitive, and a 0-d tensor outside all bodies.
  Value scalar_result(Expr e);
  List list(const ir::Tensor* input_list) const { return {trace_, input_list}; }

  /// Whether `x` depends on an index of `compute`, `reduce` or `fold`.
  static bool varies(const Value& x) { return x.scalar_ != nullptr && !x.scalar_->vars.empty(); }

 private:
  template <class... Parts>
  ir::Message message(const Parts&... parts) const {
    ir::Message text;
    text << op_ << ": ";
    (append(text, parts), ...);
    return text;
  }
  static void append(ir::Message& text, std::string_view part) { text << part; }
  static void append(ir::Message& text, int64_t part) { text << std::to_string(part); }
  static void append(ir::Message& text, DType part) { text << name_of(part); }
  static void append(ir::Message& text, Expr part) { text << part; }
  static void append(ir::Message& text, Indices shape);

  bool may_stretch(Expr own, Expr size) const;
  Source fitted(const Source& x, size_t axis, Expr size);
  void check_graph(const std::shared_ptr<Trace>& other) const;

  std::string op_;
  std::shared_ptr<Trace> trace_;
  /// No operand has a graph, so `trace_` only serves to fold constants.
  bool only_literals_ = false;
};

}  // namespace detfuse::detail
