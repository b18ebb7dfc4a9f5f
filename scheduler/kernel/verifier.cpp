#include "scheduler/kernel/verifier.h"

#include <llvm/ADT/DenseSet.h>

#include "ir/analysis/verifier.h"
#include "ir/core/printer.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

void require(bool holds, const Kernel& kernel, std::string_view otherwise, Expr culprit = {}) {
  if (holds) return;
  internal_error("the kernel \"" + kernel.description + "\" " + std::string(otherwise) +
                 (culprit ? ":\n" + to_string(culprit) : ""));
}

/// Such a tensor has no kernel and no memory, and every Read of it is masked off.
bool is_always_empty(const Tensor& tensor) {
  return llvm::any_of(tensor.shape, [](Expr size) { return size && size->range.max <= 0; });
}

/// Walks one kernel's statements, and keeps the Vars that are bound at each.
class StatementVerifier {
 public:
  explicit StatementVerifier(const Kernel& kernel)
      : kernel_(kernel), bound_{kernel.block, kernel.thread} {}

  /// `last`, if it is set, is a condition that may use what the statements bind.
  void scope(const Statements& statements, Expr last = {}) {
    const size_t outer = bound_.size();
    for (const Statement& statement : statements) std::visit(*this, statement.kind());
    use(last, DType::Bool);
    bound_.resize(outer);
  }

  void operator()(const Let& let) {
    use(let.value, DType::Int64);
    bind(let.var);
  }
  void operator()(const Loop& loop) {
    for (const Expr e : {loop.begin, loop.end, loop.step}) use(e, DType::Int64);
    require(loop.lanes == 1 || (loop.lanes > 1 && !in_lanes_), kernel_,
            "nests loops that have lanes");
    const bool outer_lanes = std::exchange(in_lanes_, in_lanes_ || loop.lanes > 1);
    bind(loop.var);
    scope(loop.body, loop.until());
    bound_.pop_back();
    in_lanes_ = outer_lanes;
  }
  void operator()(const Store& store) {
    write(store.tensor, store.offset);
    for (const Expr value : store.values) use(value, store.tensor->type);
    use(store.count, DType::Int64);
    use(store.nontemporal, DType::Bool);
  }
  void operator()(const Prefetch& prefetch) { use(prefetch.offset, DType::Int64); }
  void operator()(const Branch& branch) {
    use(branch.condition, DType::Bool);
    scope(branch.then);
    scope(branch.otherwise);
  }
  void operator()(const Barrier&) {}
  void operator()(const Atomic& atomic) {
    write(atomic.tensor, atomic.offset);
    use(atomic.value, atomic.tensor->type);
    bind(atomic.previous);
  }
  void operator()(const Await& await) {
    for (const Expr e : {await.offset, await.least}) use(e, DType::Int64);
    bind(await.var);
  }
  void operator()(const Exchange& exchange) {
    whole_warps();
    use(exchange.value, DType::Int64);
    bind(exchange.var);
  }
  void operator()(const Vote& vote) {
    whole_warps();
    use(vote.condition, DType::Bool);
    for (const Expr var : {vote.bits, vote.total, vote.before}) bind(var);
  }
  void operator()(const Claim& claim) {
    whole_warps();
    write(claim.tensor, claim.offset);
    use(claim.bin, DType::Int64);
    bind(claim.var);
  }

 private:
  // Both skip a null expression, which stands for a part that a statement goes without.
  void use(Expr e, DType type) const {
    if (!e) return;
    require(e->type == type, kernel_, "has an expression of the wrong type", e);
    for (const Expr var : e->vars)
      require(llvm::is_contained(bound_, var), kernel_, "uses an unbound index", var);
  }
  void bind(Expr var) {
    if (!var) return;
    require(var.is(Op::Var), kernel_, "binds what is no index", var);
    bound_.push_back(var);
  }
  void write(const Tensor* tensor, Expr offset) const {
    require(tensor->parameter < 0 && !tensor->is_list(), kernel_, "writes to an input");
    use(offset, DType::Int64);
  }
  void whole_warps() const {
    require(kernel_.threads() % kWarp == 0, kernel_, "has a warp's statement, but not whole warps");
  }

  const Kernel& kernel_;
  Exprs bound_;
  bool in_lanes_ = false;
};

/// `written` has what earlier launches write.
void verify_kernel(const Kernel& kernel, const llvm::DenseSet<const Tensor*>& written,
                   const Target& target) {
  require(kernel.when && kernel.when->type == DType::Bool && kernel.when->uniform &&
              kernel.blocks()->uniform && kernel.work->uniform,
          kernel, "has a launch that the host cannot work out");
  for (const Tensor* local : kernel.locals)
    require(local->rank() == 1 && local->shape[0].is(Op::Const), kernel,
            "has a local of no fixed size");
  const int64_t room = target.gpu.shared_bytes_per_block;
  require(room == 0 || local_bytes(kernel) <= room, kernel,
          "has more locals than a block has room for");

  StatementVerifier(kernel).scope(kernel.body);
  for (const Expr e : nodes_of(expressions_of(kernel.body)))
    require(is_legal(e) && !e.is(Op::Load), kernel, "has an illegal node", e);

  const std::vector<const Tensor*> results = results_of(kernel);
  for (const Tensor* tensor : tensors_of(kernel)) {
    require(tensor->parameter >= 0 || is_always_empty(*tensor) || written.contains(tensor) ||
                llvm::is_contained(results, tensor) || llvm::is_contained(kernel.locals, tensor),
            kernel, "reads " + label(*tensor) + ", which no earlier launch writes");
  }
}

}  // namespace

void verify(llvm::ArrayRef<Kernel> kernels, const Target& target) {
  llvm::DenseSet<const Tensor*> written;
  size_t phase = 0;
  for (const Kernel& launch : kernels) {
    require(std::exchange(phase, launch.phase) <= launch.phase, launch,
            "is in an earlier phase than the one before");
    require(!launch.chain || written.contains(launch.chain->counters), launch,
            "has counters that no earlier launch clears");
    std::vector<const Tensor*> results;
    size_t level = 0;
    for (const Kernel* part : parts_of(launch)) {
      require(part->level == level || (part->level == level + 1 && launch.chain), *part,
              "is out of place among the levels of its launch");
      if (std::exchange(level, part->level) != part->level)
        written.insert(results.begin(), results.end());
      verify_kernel(*part, written, target);
      llvm::append_range(results, results_of(*part));
    }
    written.insert(results.begin(), results.end());
  }
}

void verify(const BufferPlan& plan, llvm::ArrayRef<Kernel> kernels) {
  // For each place, the tensor that a launch last used there; and those that have lost their place.
  llvm::DenseMap<std::pair<size_t, Expr>, const Tensor*> tenants;
  llvm::DenseSet<const Tensor*> evicted;
  for (const Kernel& launch : kernels) {
    std::vector<const Tensor*> used;
    if (launch.chain) used.push_back(launch.chain->counters);
    for (const Kernel* part : parts_of(launch)) {
      if (!part->when.equals(0)) llvm::append_range(used, tensors_of(*part));
    }
    for (const Tensor* tensor : used) {
      const BufferPlan::Place place = plan.places.lookup(tensor);
      if (!place.offset || is_always_empty(*tensor)) continue;
      require(place.phase <= launch.phase, launch,
              "uses " + label(*tensor) + " before it has memory");
      const Tensor* before = std::exchange(tenants[{place.phase, place.offset}], tensor);
      if (before && before != tensor) evicted.insert(before);
    }
    for (const Tensor* tensor : used)
      require(!evicted.contains(tensor), launch,
              "uses " + label(*tensor) + ", whose memory another has taken");
  }
}

}  // namespace detfuse::scheduler
