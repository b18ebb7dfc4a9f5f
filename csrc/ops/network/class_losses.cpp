#include "csrc/ops/network/losses.h"
#include "csrc/ops/network/reduced_loss.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

/// Fails a call in which one of `labels` is neither a class nor `ignored`, which may be null.
void check_classes(Builder& b, const Source& labels, std::string_view what, Expr classes,
                   std::string_view owner, Expr ignored) {
  ir::Check check;
  check.axes = b.domain(labels.shape);
  check.value = cast(labels(check.axes), DType::Int64);
  check.size = classes;
  check.ok = in_range(check.value, classes);
  if (ignored) check.ok = check.ok | eq(check.value, ignored);
  check.subject = std::string(what) + "[";
  check.target = owner;
  check.unit = "classes";
  b.check(std::move(check));
}

/// Log-probabilities along an axis of classes, and the classes' weights.
class ClassScores {
 public:
  /// `x` is in the compute type of `type`.
  ClassScores(Builder& b, const Value& x, DType type, const std::optional<Value>& weight)
      : b_(b), x_(b.tensor(x)), axis_(axis_of(b, x)) {
    if (weight) weight_ = b.tensor(widened(b, *weight, "weight", type, classes()));
  }

  static int64_t axis_of(Builder& b, const Value& x) {
    require_rank(b, x, 1, ir::kMaxRank, "input");
    return x.rank() == 1 ? 0 : 1;
  }

  Expr classes() const { return x_.shape[axis_]; }
  Exprs positions() const {
    Exprs shape = x_.shape;
    shape.erase(shape.begin() + axis_);
    return shape;
  }

  /// The weight of class `c`, or 0 unless `counts`.
  Expr weight(Expr c, Expr counts) const {
    return weight_ ? (*weight_)(c, counts) : cast(counts, x_.type());
  }
  /// The indices of class `c` at a position.
  Exprs element(Indices at, Expr c) const {
    Exprs indices(at.begin(), at.end());
    indices.insert(indices.begin() + axis_, c);
    return indices;
  }
  /// The loss at a position if `c` is its class, or 0 unless `counts`.
  Expr loss(Indices at, Expr c, Expr counts) const {
    const Expr own = -x_(element(at, c), counts);
    return select(counts, weight_ ? own * weight(c, counts) : own, literal(own, 0));
  }
  /// The sum of term(c, the loss for c) over all classes.
  Expr over_classes(Indices at, llvm::function_ref<Expr(Expr, Expr)> term) const {
    const Expr c = b_.context().axis(classes());
    return ir::reduce(ir::Combiner::Sum, c, term(c, loss(at, c, b_.context().boolean(true))));
  }

 private:
  Builder& b_;
  Source x_;
  int64_t axis_;
  std::optional<Source> weight_;
};

/// The loss for targets that are classes. `smoothing` may be null.
Value loss_of_classes(Builder& b, const ClassScores& scores, const Value& target,
                      const Value& ignore_index, Expr smoothing, std::string_view reduction,
                      DType type) {
  if (target.dtype() != DType::UInt8) require_type(b, target, DType::Int64, "target");
  const Source labels = b.tensor(target);
  const Exprs shape = scores.positions();
  b.require(has_shape(labels, shape), "target must be ", shape, ", got ", labels.shape);
  const Expr ignored = b.uniform_integer(ignore_index, "ignore_index");
  check_classes(b, labels, "target", scores.classes(), "input", ignored);
  const auto label = [&](Indices at) { return cast(labels(at), DType::Int64); };
  const auto counts = [&](Indices at) {
    return ne(label(at), ignored) & in_range(label(at), scores.classes());
  };

  Source losses = b.map(shape, [&](Indices at) { return scores.loss(at, label(at), counts(at)); });
  const Expr zero = b.context().real(0, losses.type());
  // In this form, the gradient is a comparison for each class, and nothing is scattered.
  losses = b.with_gradient(losses, [&] {
    return b.map(shape, [&](Indices at) {
      return scores.over_classes(at, [&](Expr c, Expr loss) {
        return select(eq(c, select(counts(at), label(at), b.integer(-1))), loss, zero);
      });
    });
  });
  if (smoothing) {
    losses = b.map(shape, [&](Indices at) {
      const Expr all = scores.over_classes(at, [](Expr, Expr loss) { return loss; });
      return losses(at) * cast(1 - smoothing, zero->type) +
             select(counts(at), all, zero) *
                 cast(smoothing / cast(scores.classes(), smoothing->type), zero->type);
    });
  }
  const Value weights =
      b.map_value(shape, [&](Indices at) { return scores.weight(label(at), counts(at)); });
  return reduced_loss(b, b.value(losses), reduction, type, weights);
}

}  // namespace

Value one_hot(const Value& classes, const Value& num_classes) {
  Builder b("one_hot", classes);
  require_type(b, classes, DType::Int64, "input");
  const Source labels = b.tensor(classes);
  Expr count = b.uniform_integer(num_classes, "num_classes");
  if (b.adopt(eq(count, -1))) {
    b.require(gt(ir::product(b.context(), labels.shape), 0),
              "an empty input does not tell the number of classes");
    const Expr highest = b.scalar(amax(classes), "the highest class");
    count = b.trace().program.add_count(b.op(), highest + 1, b.integer(INT32_MAX));
  }
  b.require(ge(count, 0), "num_classes must be -1 or a count, got ", count);
  check_classes(b, labels, "input", count, "the result", {});
  return b.map_value(detail::followed_by(labels.shape, count), [&](Indices at) {
    return cast(eq(labels(at.drop_back()), at.back()), DType::Int64);
  });
}

Value nll_loss(const Value& x, const Value& target, const std::optional<Value>& weight,
               const Value& ignore_index, std::string_view reduction) {
  Builder b("nll_loss", {x, target});
  const ClassScores scores(b, widened(b, x, "input"), x.dtype(), weight);
  return loss_of_classes(b, scores, target, ignore_index, {}, reduction, x.dtype());
}

Value cross_entropy(const Value& logits, const Value& target, const std::optional<Value>& weight,
                    const Value& ignore_index, std::string_view reduction,
                    const Value& label_smoothing) {
  Builder b("cross_entropy", {logits, target});
  const DType type = logits.dtype();
  const Value logs = log_softmax(widened(b, logits, "input"), ClassScores::axis_of(b, logits));
  const ClassScores scores(b, logs, type, weight);
  const Expr share = cast(b.uniform(label_smoothing, "label_smoothing"), DType::Float64);
  b.require(ge(share, 0) & le(share, 1), "label_smoothing must be from 0 to 1, got ", share);
  // Without smoothing, another class may have a logit of minus infinity.
  const Expr smoothing = detail::holds(label_smoothing > 0) ? share : Expr();
  if (!is_float(target.dtype())) {
    return loss_of_classes(b, scores, target, ignore_index, smoothing, reduction, type);
  }

  b.require(lt(b.uniform_integer(ignore_index, "ignore_index"), 0),
            "ignore_index does not apply to probabilities");
  Value shares = widened(b, target, "target", type, b.tensor(logits).shape);
  if (smoothing) {
    shares = shares * (1 - label_smoothing) + label_smoothing / b.value(scores.classes(), true);
  }
  const Source wanted = b.tensor(shares);
  const Value losses = b.map_value(scores.positions(), [&](Indices at) {
    return scores.over_classes(
        at, [&](Expr c, Expr loss) { return loss * wanted(scores.element(at, c)); });
  });
  return reduced_loss(b, losses, reduction, type);
}

}  // namespace detfuse
