#include "scheduler/kernel/kernel.h"

#include <llvm/ADT/SetVector.h>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/support/error.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

struct Contents {
  std::vector<Expr> expressions;
  std::vector<const Tensor*> stored;

  void add(const Statements& statements) {
    for (const Statement& statement : statements) std::visit(*this, statement.kind());
  }
  void add(llvm::ArrayRef<Expr> exprs) {
    llvm::copy_if(exprs, std::back_inserter(expressions), [](Expr e) { return bool(e); });
  }

  void operator()(const Let& let) { add(let.value); }
  void operator()(const Loop& loop) {
    add({loop.begin, loop.end, loop.step, loop.until()});
    add(loop.body);
  }
  void operator()(const Store& store) {
    stored.push_back(store.tensor);
    add(llvm::ArrayRef<Expr>({store.offset, store.count, store.nontemporal}));
    add(store.values);
  }
  void operator()(const Prefetch& prefetch) { add(prefetch.offset); }
  void operator()(const Branch& branch) {
    add(branch.condition);
    add(branch.then);
    add(branch.otherwise);
  }
  void operator()(const Barrier&) {}
  void operator()(const Atomic& atomic) {
    stored.push_back(atomic.tensor);
    add(llvm::ArrayRef<Expr>({atomic.offset, atomic.value}));
  }
  void operator()(const Await& await) { add(llvm::ArrayRef<Expr>({await.offset, await.least})); }
  void operator()(const Exchange& exchange) { add(exchange.value); }
  void operator()(const Vote& vote) { add(vote.condition); }
  void operator()(const Claim& claim) {
    stored.push_back(claim.tensor);
    add(llvm::ArrayRef<Expr>({claim.offset, claim.bin}));
  }
};

struct Editor {
  llvm::function_ref<Expr(Expr)> rewrite;

  void edit(Statements& statements) const {
    for (Statement& statement : statements)
      std::visit(*this, static_cast<Statement::variant&>(statement));
  }
  void edit(Expr& e) const {
    if (e) e = rewrite(e);
  }
  void edit(Exprs& exprs) const {
    for (Expr& e : exprs) edit(e);
  }
  void each(auto&... parts) const { (edit(parts), ...); }

  void operator()(Let& s) const { each(s.var, s.value); }
  void operator()(Loop& s) const {
    each(s.var, s.begin, s.end, s.step);
    if (auto* until = std::get_if<Loop::Until>(&s.kind)) each(until->condition);
    each(s.body);
  }
  void operator()(Store& s) const { each(s.offset, s.values, s.count, s.nontemporal); }
  void operator()(Prefetch& s) const { each(s.offset); }
  void operator()(Branch& s) const { each(s.condition, s.then, s.otherwise); }
  void operator()(Barrier&) const {}
  void operator()(Atomic& s) const { each(s.offset, s.value, s.previous); }
  void operator()(Await& s) const { each(s.var, s.offset, s.least); }
  void operator()(Exchange& s) const { each(s.var, s.value); }
  void operator()(Vote& s) const { each(s.condition, s.bits, s.total, s.before); }
  void operator()(Claim& s) const { each(s.var, s.offset, s.bin); }
};

}  // namespace

std::vector<const Kernel*> parts_of(const Kernel& kernel) {
  std::vector<const Kernel*> parts;
  for (const Kernel& guest : kernel.guests) parts.push_back(&guest);
  if (parts.empty() || !kernel.body.empty()) parts.push_back(&kernel);
  return parts;
}

Expr running_blocks(const Kernel& kernel) {
  return select(kernel.when, max(kernel.blocks(), 0), literal(kernel.blocks(), 0));
}

Exprs blocks_by_level(const Kernel& kernel) {
  if (kernel.guests.empty()) return {running_blocks(kernel)};
  Exprs blocks;
  for (const Kernel* part : parts_of(kernel)) {
    blocks.resize(std::max(blocks.size(), part->level + 1), literal(kernel.blocks(), 0));
    if (!part->apart) blocks[part->level] = blocks[part->level] + running_blocks(*part);
  }
  return blocks;
}

std::vector<LaunchRange> launches_of(const Kernel& kernel) {
  const Expr zero = literal(kernel.blocks(), 0);
  std::vector<LaunchRange> ranges;
  for (const Expr blocks : blocks_by_level(kernel))
    ranges.push_back(
        {ranges.empty() ? zero : ranges.back().first + ranges.back().blocks, blocks, zero});
  for (size_t level = ranges.size(); kernel.chain && level-- > 1;) {
    LaunchRange& before = ranges[level - 1];
    LaunchRange& own = ranges[level];
    const Expr joins = kernel.chain->joins[level];
    before.awaited = select(joins & gt(own.blocks, 0), before.blocks + own.awaited, zero);
    before.blocks = before.blocks + select(joins, own.blocks, zero);
    own = {own.first, select(joins, zero, own.blocks), select(joins, zero, own.awaited)};
  }
  return ranges;
}

void rewrite_all(Statements& statements, llvm::function_ref<Expr(Expr)> rewrite) {
  Editor{rewrite}.edit(statements);
}

std::vector<Expr> expressions_of(const Statements& statements) {
  Contents contents;
  contents.add(statements);
  return contents.expressions;
}

std::vector<const Tensor*> results_of(const Kernel& kernel) {
  if (kernel.radix_sort) return {kernel.radix_sort->order, kernel.radix_sort->scratch};
  Contents contents;
  contents.add(kernel.body);
  std::erase_if(contents.stored,
                [&](const Tensor* t) { return llvm::is_contained(kernel.locals, t); });
  return contents.stored;
}

std::vector<const Tensor*> tensors_of(const Kernel& kernel) {
  const std::vector<const Tensor*> results = results_of(kernel);
  llvm::SetVector<const Tensor*> tensors(results.begin(), results.end());
  if (kernel.radix_sort)
    tensors.insert(kernel.radix_sort->words.begin(), kernel.radix_sort->words.end());
  for (const Expr e : nodes_of(expressions_of(kernel.body))) {
    if (e->tensor == nullptr) continue;
    if (e->tensor->kind != Tensor::Kind::Choice) tensors.insert(e->tensor);
    tensors.insert(e->tensor->items.begin(), e->tensor->items.end());
  }
  return {tensors.begin(), tensors.end()};
}

int64_t local_bytes(const Kernel& kernel, int64_t alignment) {
  int64_t bytes = 0;
  for (const Tensor* local : kernel.locals) {
    const int64_t own = local->shape[0]->imm * size_of(local->type);
    bytes += (own + alignment - 1) / alignment * alignment;
  }
  return bytes;
}

Kernel concatenate(std::vector<Kernel> kernels) {
  Kernel whole = kernels[0];
  if (kernels.size() == 1) return whole;
  Context& context = *whole.block->context;
  Exprs starts{context.integer(0)};
  for (const Kernel& part : kernels) starts.push_back(starts.back() + part.blocks());
  whole.block = context.axis(starts.back());
  whole.body.clear();
  whole.locals.clear();
  for (size_t i = 0; i < kernels.size(); ++i) {
    Kernel& part = kernels[i];
    ensure(part.threads() == whole.threads() && part.when == whole.when, "unlike kernels");
    Statements body{Let{part.block, whole.block - starts[i]}};
    if (i > 0) {
      body.emplace_back(Let{part.thread, whole.thread});
      whole.work = whole.work + part.work;
    }
    llvm::append_range(body, part.body);
    whole.body.emplace_back(
        Branch{ge(whole.block, starts[i]) & lt(whole.block, starts[i + 1]), std::move(body), {}});
    for (const Tensor* local : part.locals) {
      if (!llvm::is_contained(whole.locals, local)) whole.locals.push_back(local);
    }
  }
  whole.description += ", for " + std::to_string(kernels.size()) + " tensors";
  return whole;
}

}  // namespace detfuse::scheduler
