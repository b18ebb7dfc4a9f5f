#include "scheduler/fusion/epilogue.h"

#include "ir/core/builder.h"
#include "ir/core/program.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// An epilogue's code is compiled twice, since its groups keep their kernels for the other calls.
constexpr size_t kMaxEpilogueNodes = 512;

class EpilogueFinder {
 public:
  EpilogueFinder(const Group& sorting, const Prover& facts)
      : context_(sorting.context()), sort_(*sorting.stage), facts_(facts) {
    epilogue_.group.axes = epilogue_.group.indices = new_axes(sort_.shape);
    epilogue_.position = known_[&sort_] = context_.axis(sorting.axes.back()[1]);
  }

  /// Takes the group, which comes after the Sort and all that have been offered, if it can.
  void offer(const Group& group, size_t place, bool may_join) {
    const std::optional<Exprs> values = may_join ? values_of(group) : std::nullopt;
    if (!values) {
      later_.insert(group.outputs.begin(), group.outputs.end());
      return;
    }
    for (const auto [output, value] : llvm::zip(group.outputs, *values)) known_[output] = value;
    llvm::append_range(epilogue_.group.outputs, group.outputs);
    llvm::append_range(epilogue_.group.values, *values);
    llvm::append_range(epilogue_.group.stages, group.stages);
    epilogue_.members.push_back(place);
  }

  std::optional<Epilogue> result() && {
    return epilogue_.members.empty() ? std::nullopt : std::optional(std::move(epilogue_));
  }

 private:
  bool has_sorts_shape(const Group& group) const {
    return group.indices.size() == sort_.rank() &&
           llvm::all_of(llvm::zip(shape_of(group.indices), sort_.shape), [&](auto sizes) {
             const auto [own, sorts] = sizes;
             return own == sorts ||
                    (facts_.proves(le(own, sorts)) && facts_.proves(ge(own, sorts)));
           });
  }

  /// The group's values as the epilogue would compute them, if it can.
  std::optional<Exprs> values_of(const Group& group) const {
    const auto is_known = [&](Expr e) { return e.is(Op::Load) && known_.count(e->tensor) != 0; };
    if (group.stage || llvm::none_of(nodes_of(group.values), is_known) || !has_sorts_shape(group) ||
        llvm::any_of(group.values, [](Expr e) { return e->has_loop; }) ||
        std::max(counts_needed(group.values), counts_needed(group.axes)) >
            counts_needed(sort_.axes)) {
      return std::nullopt;
    }
    const Exprs& axes = epilogue_.group.axes;
    Rewriter forward(context_, [&](Expr e, Rewriter& self) {
      const Expr value = e.is(Op::Load) ? known_.lookup(e->tensor) : Expr();
      if (!value || Access(e).indices != llvm::ArrayRef<Expr>(axes)) return Expr();
      return select(self(Access(e).mask), value, self(Access(e).fill));
    });
    const Exprs values = forward(substitute(group.values, group.indices, axes));

    Exprs all = epilogue_.group.values;
    llvm::append_range(all, values);
    const std::vector<Expr> nodes = nodes_of(all);
    const auto is_missing = [&](const Tensor* t) { return known_.count(t) || later_.contains(t); };
    const bool waits = llvm::any_of(nodes, [&](Expr e) {
      return e->tensor && (is_missing(e->tensor) || llvm::any_of(e->tensor->items, is_missing));
    });
    if (waits || nodes.size() > kMaxEpilogueNodes) return std::nullopt;
    return values;
  }

  Context& context_;
  const Tensor& sort_;
  const Prover& facts_;
  Epilogue epilogue_;
  /// The element of each tensor that the Sort's kernel would have at hand.
  llvm::DenseMap<const Tensor*, Expr> known_;
  /// The tensors that are not stored until after it.
  llvm::DenseSet<const Tensor*> later_;
};

}  // namespace

std::optional<Epilogue> find_epilogue(llvm::ArrayRef<Group> groups, size_t place,
                                      const Prover& facts,
                                      llvm::function_ref<bool(size_t)> may_join) {
  const Tensor* stage = groups[place].stage;
  if (stage == nullptr || stage->kind != Tensor::Kind::Sort) return std::nullopt;
  EpilogueFinder finder(groups[place], facts);
  for (size_t i = place + 1; i < groups.size(); ++i) finder.offer(groups[i], i, may_join(i));
  return std::move(finder).result();
}

}  // namespace detfuse::scheduler
