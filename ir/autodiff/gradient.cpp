#include "ir/autodiff/gradient.h"

#include <llvm/Support/SaveAndRestore.h>

#include "ir/autodiff/transpose.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

using Tensors = llvm::SmallVector<const Tensor*>;

/// The tensors between some roots and some targets.
class Paths {
 public:
  Paths(const Program& program, llvm::ArrayRef<const Tensor*> roots,
        llvm::ArrayRef<const Tensor*> targets)
      : program_(program), on_path_(targets.begin(), targets.end()) {
    // Depth first, and without recursion, since a chain of ops may be of any length.
    struct Visit {
      const Tensor* tensor;
      Tensors sources;
      size_t next = 0;
    };
    std::vector<Visit> stack{{nullptr, {roots.begin(), roots.end()}}};
    llvm::DenseSet<const Tensor*> seen;
    while (stack.size() > 1 || stack[0].next < roots.size()) {
      Visit& top = stack.back();
      if (top.next < top.sources.size()) {
        const Tensor* source = top.sources[top.next++];
        if (seen.insert(source).second) stack.push_back({source, sources_of(*source)});
        continue;
      }
      if (llvm::any_of(top.sources, std::cref(*this))) on_path_.insert(top.tensor);
      if ((*this)(top.tensor)) order.push_back(top.tensor);
      stack.pop_back();
    }
  }
  Paths(const Paths&) = delete;

  /// Whether a gradient can pass from `tensor` to a target. Known for roots and what they reach.
  bool operator()(const Tensor* tensor) const { return on_path_.contains(tensor); }

  /// Each comes after those that it passes a gradient to.
  Tensors order;

 private:
  Tensors sources_of(const Tensor& tensor) const {
    if (const auto rule = program_.surrogates.find(tensor.id); rule != program_.surrogates.end())
      return rule->second ? Tensors{rule->second} : Tensors();
    if (!tensor.is_stage() || !is_float(tensor.type)) return {};
    return differentiable_sources(tensor.expressions()[0]);
  }

  const Program& program_;
  llvm::DenseSet<const Tensor*> on_path_;
};

class Differentiator {
 public:
  Differentiator(Program& program, const Paths& paths)
      : program_(program), context_(*program.context), paths_(paths) {}

  void add(const Tensor* target, const Tensor* gradient) { parts_[target].push_back(gradient); }

  void run() {
    for (const Tensor* tensor : llvm::reverse(paths_.order)) {
      if (tensor->is_stage() && parts_.count(tensor) != 0) pass_on(*tensor);
    }
  }

  /// A new Map with all that has reached `tensor`.
  const Tensor* sum(const Tensor& tensor, DType type) const {
    const Exprs axes = new_axes(tensor.shape);
    const DType working = compute_type(tensor.type);
    std::vector<Expr> terms;
    const Tensors parts = parts_.lookup(&tensor);
    for (const Tensor* part : parts) terms.push_back(cast(load(context_, part, axes), working));
    if (terms.empty()) terms.push_back(context_.integer(0, working));
    const llvm::SaveAndRestore origin(context_.origin, (parts.empty() ? tensor : *parts[0]).origin);
    return context_.map(parts.empty() ? name_for(tensor) : parts[0]->name, axes,
                        cast(as_tree(Op::Add, std::move(terms)), type));
  }

 private:
  static std::string name_for(const Tensor& stage) { return stage.name + " backward"; }

  void pass_on(const Tensor& stage) {
    const llvm::SaveAndRestore origin(context_.origin, stage.origin);
    const Tensor* gradient = sum(stage, compute_type(stage.type));
    if (const auto rule = program_.surrogates.find(stage.id); rule != program_.surrogates.end()) {
      if (rule->second != nullptr) add(rule->second, gradient);
      return;
    }
    const auto wanted = [this](const Tensor* tensor) { return paths_(tensor); };
    const auto [root, adjoint] = seed(stage, gradient);
    const llvm::SmallVector<LoadAdjoint> reads = back_propagate(stage.name, root, adjoint, wanted);
    for (const auto [target, part] :
         transpose(program_, name_for(stage), stage.axes, reads, wanted))
      add(target, part);
  }

  /// An expression of the stage's axes, and the gradient that it gets.
  std::pair<Expr, Adjoint> seed(const Tensor& stage, const Tensor* gradient) const {
    const Expr always = context_.boolean(true);
    if (stage.kind == Tensor::Kind::Map) {
      return {stage.body, {always, load(context_, gradient, stage.axes)}};
    }
    if (stage.kind == Tensor::Kind::Scan) {
      return {stage.operands[0], {always, sum_of_later(stage, gradient)}};
    }
    const ScatterParts parts(stage);
    Expr lands = parts.mask;
    for (size_t axis = 0; axis < stage.rank(); ++axis) {
      lands = lands & in_range(parts.indices[axis], stage.shape[axis]);
    }
    if (stage.combiner != Combiner::Sum) lands = lands & wins(stage, lands);
    const Expr arriving = load(context_, gradient, parts.indices, lands);
    if (parts.loops.empty()) return {parts.value, {lands, arriving}};
    return {summed(parts.loops, {lands, arriving * parts.value}), {always, literal(arriving, 1)}};
  }

  Expr sum_of_later(const Tensor& scan, const Tensor* gradient) const {
    if (scan.combiner != Combiner::Sum) {
      throw GradientError(scan.name + ": a running minimum or maximum has no gradient",
                          scan.origin);
    }
    const auto reversed = [&](const Tensor* tensor, Exprs at) {
      at.back() = scan.shape.back() - 1 - at.back();
      return load(context_, tensor, at);
    };
    const Exprs axes = new_axes(scan.shape);
    return reversed(context_.scan(name_for(scan), axes, Combiner::Sum, reversed(gradient, axes)),
                    scan.axes);
  }

  /// Whether an item of a Min or Max Scatter is the first to have its element's value.
  Expr wins(const Tensor& scatter, Expr lands) const {
    const ScatterParts parts(scatter);
    const Expr number = ravel(context_, scatter.axes, shape_of(scatter.axes));
    const Expr best = load(context_, &scatter, parts.indices, lands);
    const Expr ties = eq(parts.value, best) | ne(parts.value, parts.value);
    const Tensor* first = context_.scatter(name_for(scatter), scatter.shape, scatter.axes,
                                           Combiner::Min, number, lands & ties, parts.indices);
    return eq(load(context_, first, parts.indices, lands), number);
  }

  Program& program_;
  Context& context_;
  const Paths& paths_;
  llvm::DenseMap<const Tensor*, Tensors> parts_;
};

}  // namespace

std::vector<const Tensor*> differentiate(Program& program, llvm::ArrayRef<Seed> seeds,
                                         llvm::ArrayRef<const Tensor*> targets) {
  Tensors roots;
  for (const Seed& seed : seeds) roots.push_back(seed.tensor);
  const Paths paths(program, roots, targets);
  const uint32_t first = program.context->tensor_count();
  Differentiator differentiator(program, paths);
  for (const Seed& seed : seeds) differentiator.add(seed.tensor, seed.gradient);
  try {
    differentiator.run();
  } catch (const Error&) {
    // The graph may go on being used, and what has been added must not fail its calls.
    program.exempt_from(first);
    throw;
  }
  const llvm::DenseSet<const Tensor*> reached(paths.order.begin(), paths.order.end());
  std::vector<const Tensor*> gradients;
  for (const Tensor* target : targets) {
    gradients.push_back(reached.contains(target) ? differentiator.sum(*target, target->type)
                                                 : nullptr);
  }
  program.exempt_from(first);
  return gradients;
}

std::vector<bool> linked(const Program& program, llvm::ArrayRef<const Tensor*> tensors,
                         llvm::ArrayRef<const Tensor*> targets) {
  const Paths paths(program, tensors, targets);
  std::vector<bool> result;
  for (const Tensor* tensor : tensors) result.push_back(paths(tensor));
  return result;
}

}  // namespace detfuse::ir
