#include <llvm/ADT/StringExtras.h>

#include <map>

#include "csrc/detail/contraction.h"
#include "csrc/ops/network/products.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/reductions.h"
#include "ir/support/work_limit.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

/// A label for each axis: its letter, or for the axes of an ellipsis ..., -2, -1.
using Labels = std::vector<int>;

struct Labelled {
  Value tensor;
  Labels labels;
};

/// One operand's part of an equation, or the result's.
class Subscripts {
 public:
  Subscripts(const Builder& b, llvm::StringRef text) {
    while (!(text = text.ltrim(' ')).empty()) {
      if (!ellipsis_ && text.consume_front("...")) {
        ellipsis_ = letters_.size();
      } else if (llvm::isAlpha(text.front())) {
        letters_.push_back(text.front());
        text = text.drop_front();
      } else {
        b.fail<ArgumentError>("subscripts are letters and at most one \"...\"");
      }
    }
  }

  int64_t letters() const { return std::ssize(letters_); }
  /// With `hidden` axes in place of the ellipsis, if there is one.
  Labels labels(int64_t hidden) const {
    Labels result = letters_;
    for (int label = -1; ellipsis_ && label >= -hidden; --label) {
      result.insert(result.begin() + *ellipsis_, label);
    }
    return result;
  }

 private:
  Labels letters_;
  std::optional<int64_t> ellipsis_;
};

/// `x` with an axis for each of `order`: of size 1 where it lacks the label, and its diagonal where
/// it has the label twice.
Value arranged(Builder& b, const Labelled& x, const Labels& order) {
  const Source input = b.tensor(x.tensor);
  const auto place_of = [&](size_t axis) {
    return llvm::find(order, x.labels[axis]) - order.begin();
  };
  Exprs shape(order.size());
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    Expr& size = shape[place_of(axis)];
    if (!size) size = input.shape[axis];
    b.require(eq(size, input.shape[axis]), "axes with one subscript must have one size, got ",
              input.shape);
  }
  for (Expr& size : shape) size = size ? size : b.integer(1);
  return b.map_value(shape, [&](Indices at) {
    Exprs indices;
    for (size_t axis = 0; axis < input.rank(); ++axis) indices.push_back(at[place_of(axis)]);
    return input(indices);
  });
}

/// What becomes of the labels of one or two terms when they are merged.
struct Merger {
  /// Those that the result or another term needs come first.
  Labels order;
  size_t kept = 0;

  Merger(const std::vector<Labelled>& terms, size_t first, size_t second, const Labels& result) {
    ir::WorkLimit::spend(std::ssize(terms) / 4);
    for (const int label : llvm::concat<const int>(terms[first].labels, terms[second].labels)) {
      if (llvm::is_contained(order, label)) continue;
      bool needed = llvm::is_contained(result, label);
      for (size_t i = 0; i < terms.size(); ++i) {
        needed |= i != first && i != second && llvm::is_contained(terms[i].labels, label);
      }
      order.insert(needed ? order.begin() + kept++ : order.end(), label);
    }
    // In the result's order, the last contraction needs no transposition.
    std::stable_sort(order.begin(), order.begin() + kept,
                     [&](int p, int q) { return llvm::find(result, p) < llvm::find(result, q); });
  }

  Labels remaining() const { return {order.begin(), order.begin() + kept}; }
  /// The work has a loop for each label, and the result an axis for each that is kept.
  std::pair<size_t, size_t> cost() const { return {order.size(), kept}; }
};

void sum_private_axes(Builder& b, std::vector<Labelled>& terms, size_t i, const Labels& result) {
  const Merger merger(terms, i, i, result);
  const Value tensor = arranged(b, terms[i], merger.order);
  Dims summed;
  for (size_t axis = merger.kept; axis < merger.order.size(); ++axis) summed.push_back(axis);
  terms[i] = {summed.empty() ? tensor : sum(tensor, summed), merger.remaining()};
}

void contract_cheapest_pair(Builder& b, std::vector<Labelled>& terms, const Labels& result) {
  size_t first = 0;
  size_t second = 1;
  Merger best(terms, first, second, result);
  for (size_t j = 2; j < terms.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const Merger other(terms, i, j, result);
      if (other.cost() < best.cost()) std::tie(best, first, second) = std::tie(other, i, j);
    }
  }
  const Value left = arranged(b, terms[first], best.order);
  const Value right = arranged(b, terms[second], best.order);
  terms[first] = {contraction(b, left, right, best.order.size() - best.kept), best.remaining()};
  terms.erase(terms.begin() + second);
}

/// The result's labels. Without `written` ones: the ellipsis, then each letter that occurs once.
Labels result_labels(const Builder& b, const std::vector<Labelled>& terms,
                     const std::optional<Subscripts>& written) {
  std::map<int, int> uses;
  for (const Labelled& term : terms) {
    for (const int label : term.labels) ++uses[label];
  }
  Labels labels;
  for (const auto& [label, count] : uses) {
    if (label < 0 || (!written && count == 1)) labels.push_back(label);
  }
  if (written) labels = written->labels(std::ssize(labels));
  for (const int label : labels) {
    if (uses.erase(label) == 0) {
      b.fail<ArgumentError>("each subscript of the result must be an operand's, and occur once");
    }
  }
  return labels;
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  Builder b("einsum", operands);
  const auto [inputs, output] = llvm::StringRef(equation).split("->");
  llvm::SmallVector<llvm::StringRef> parts;
  inputs.split(parts, ',');
  if (parts.size() != operands.size()) {
    b.fail<ArgumentError>("the equation has ", parts.size(), " operands, got ", operands.size());
  }
  const DType type = operands[0].dtype();
  if (!is_float(type) && type != DType::Int64) {
    b.fail<DTypeError>("operands must be floating point or int64, got ", type);
  }

  std::vector<Labelled> terms;
  for (const auto& [part, operand] : llvm::zip(parts, operands)) {
    require_type(b, operand, type, "each operand");
    const Subscripts subscripts(b, part);
    terms.push_back({to(operand, compute_type(type)),
                     subscripts.labels(operand.rank() - subscripts.letters())});
    if (std::ssize(terms.back().labels) != operand.rank()) {
      b.fail<ShapeError>("subscripts \"", part.str(), "\" do not fit ", b.tensor(operand).shape);
    }
  }
  std::optional<Subscripts> written;
  if (inputs.size() != equation.size()) written.emplace(b, output);
  const Labels result = result_labels(b, terms, written);

  for (size_t i = 0; i < terms.size(); ++i) sum_private_axes(b, terms, i, result);
  while (terms.size() > 1) contract_cheapest_pair(b, terms, result);
  return to(arranged(b, terms[0], result), type);
}

}  // namespace detfuse
