#include "scheduler/cuda/launches/guests.h"

#include "ir/core/rewrite.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// How many cases `without_contradiction` may try.
constexpr int kMaxCases = 64;

/// The most that a kernel may have of operations in one lane, of those in all its lanes, and of
/// shared memory.
struct Weight {
  int64_t operations;
  int64_t lane_operations;
  int64_t bytes;
};
constexpr Weight kLight{192, 512, 8 << 10};
constexpr Weight kTable{768, 2048, 16 << 10};
/// An axis of a table other than its long one, such as that of a box's fields.
constexpr int64_t kMaxTableWidth = 16;
/// This bounds a launch's code, and the tests by which a block finds its part.
constexpr size_t kMaxParts = 16;

bool may_hold(Expr condition, int& cases) {
  if (condition.is(Op::Const)) return condition.equals(1);
  if (--cases < 0) return true;
  Expr test = condition;
  while (test.is(Op::And) || test.is(Op::Or) || test.is(Op::Not)) test = test[0];
  return llvm::any_of(std::array{true, false}, [&](bool value) {
    Rewriter given(*condition->context);
    given.replace(test, literal(test, value));
    given.replace(~test, literal(test, !value));
    return may_hold(given(condition), cases);
  });
}

/// What a kernel's statements ask of its blocks.
struct Needs {
  explicit Needs(const Kernel& kernel)
      : lanes(kernel.spread.lanes), whole_block(bool(kernel.spread.log2_threads)) {
    add(kernel.body);
  }

  void add(const Statements& statements) {
    for (const Statement& statement : statements) {
      whole_block |= std::holds_alternative<Barrier>(statement);
      waits |= std::holds_alternative<Await>(statement);
      if (const auto* branch = std::get_if<Branch>(&statement)) {
        add(branch->then);
        add(branch->otherwise);
      } else if (const auto* loop = std::get_if<Loop>(&statement)) {
        lanes = std::max(lanes, loop->lanes);
        add(loop->body);
      }
    }
  }

  int lanes;
  /// Whether all the threads of a block must take part; and whether it waits for other blocks.
  bool whole_block;
  bool waits = false;
};

/// The parts that are in the kernel's own launches.
std::vector<const Kernel*> sharers_of(const Kernel& kernel) {
  std::vector<const Kernel*> parts = parts_of(kernel);
  std::erase_if(parts, [](const Kernel* part) { return part->apart; });
  return parts;
}

bool weighs_at_most(const Kernel& part, const Weight& most) {
  const Needs needs(part);
  if (needs.waits || local_bytes(part) > most.bytes || part.threads() > kRowThreads) return false;
  int64_t operations = 0;
  for (const Expr e : nodes_of(expressions_of(part.body))) {
    const auto is_inner_loop = [&](Expr inner) { return inner->has_loop && inner.uses(e[0]); };
    if ((e.is(Op::Reduce) || e.is(Op::Fold)) && llvm::any_of(e->operands, is_inner_loop))
      return false;
    operations += !e->uniform && !e.is(Op::Var);
  }
  return operations <= most.operations && operations * needs.lanes <= most.lane_operations;
}

bool becomes_guest(const Kernel& host) { return is_light(host) || is_table(host); }

/// The threads of a block that runs any of `parts`, of which `host` is the first; 0 if none can.
int block_size(const Kernel& host, llvm::ArrayRef<const Kernel*> parts) {
  int threads = host.body.empty() || becomes_guest(host) ? 0 : host.threads();
  int most = 1;
  for (const Kernel* part : parts) {
    most = std::max(most, part->threads());
    if (!Needs(*part).whole_block) continue;
    if (threads != 0 && threads != part->threads()) return 0;
    threads = part->threads();
  }
  if (threads == 0) threads = most;
  const auto fits = [&](const Kernel* part) {
    return part->threads() <= threads || (threads % kWarp == 0 && part->threads() % threads == 0);
  };
  return llvm::all_of(parts, fits) ? threads : 0;
}

void cut_blocks(Kernel& kernel, int threads) {
  Context& context = *kernel.block->context;
  const int cuts = kernel.threads() / threads;
  const Expr block = context.axis(max(kernel.blocks(), 0) * cuts);
  const Expr thread = context.axis(context.integer(threads));
  kernel.body.insert(kernel.body.begin(), {Let{kernel.block, block / cuts},
                                           Let{kernel.thread, block % cuts * threads + thread}});
  kernel.block = block;
  kernel.thread = thread;
}

/// A kernel's reads of a Choice go through the read-only cache, so they could miss what the same
/// launch writes.
bool is_table_part(const Kernel& part) {
  const auto has_one_long_axis = [](const Tensor* result) {
    return llvm::count_if(result->shape, [](Expr n) { return n->range.max > kMaxTableWidth; }) <= 1;
  };
  const auto reads_choice = [](Expr e) { return e->tensor && !e->tensor->items.empty(); };
  const auto reads_per_item = [](Expr e) { return e->tensor && !e->vars.empty(); };
  const std::vector<Expr> nodes = nodes_of(expressions_of(part.body));
  return (llvm::all_of(results_of(part), has_one_long_axis) ||
          llvm::none_of(nodes, reads_per_item)) &&
         weighs_at_most(part, kTable) && llvm::none_of(nodes, reads_choice);
}

bool writes_any(const Kernel& part, llvm::ArrayRef<const Tensor*> tensors) {
  return llvm::any_of(results_of(part),
                      [&](const Tensor* result) { return llvm::is_contained(tensors, result); });
}

}  // namespace

Expr without_contradiction(Expr condition) {
  int cases = kMaxCases;
  return may_hold(condition, cases) ? condition : literal(condition, 0);
}

Expr calls_launching(const Kernel& kernel, size_t level) {
  Expr when = literal(kernel.when, 0);
  for (const Kernel* part : sharers_of(kernel)) {
    if (part->level == level) when = when | part->when;
  }
  return when;
}

bool depend(const Kernel& one, const Kernel& other) {
  for (const Kernel* a : parts_of(one)) {
    for (const Kernel* b : parts_of(other)) {
      if ((writes_any(*a, tensors_of(*b)) || writes_any(*b, tensors_of(*a))) &&
          !without_contradiction(a->when & b->when).equals(0))
        return true;
    }
  }
  return false;
}

bool is_fill(const Kernel& kernel) {
  const auto reads = [](Expr e) { return e->tensor != nullptr; };
  return kernel.guests.empty() && llvm::none_of(nodes_of(expressions_of(kernel.body)), reads) &&
         weighs_at_most(kernel, kLight);
}

bool is_light(const Kernel& kernel) {
  return llvm::all_of(sharers_of(kernel),
                      [](const Kernel* part) { return weighs_at_most(*part, kLight); });
}

bool is_table(const Kernel& kernel) {
  return llvm::all_of(sharers_of(kernel), [](const Kernel* part) { return is_table_part(*part); });
}

bool can_host(const Kernel& host, const Kernel& guest, const Target& target) {
  // Kernels that wait take the longest to compile, and are the same text in many programs.
  if (Needs(host).waits) return false;
  std::vector<const Kernel*> parts = sharers_of(host);
  llvm::append_range(parts, sharers_of(guest));
  int64_t bytes = 0;
  for (const Kernel* part : parts) bytes += local_bytes(*part, kAccessBytes);
  return parts.size() <= kMaxParts && bytes <= tile_bytes(target) && block_size(host, parts) != 0;
}

void add_guest(Kernel& host, Kernel guest, size_t level) {
  if (!host.body.empty() && becomes_guest(host)) {
    Kernel own = std::exchange(host, empty_host(host));
    host.stages.clear();
    add_guest(host, std::move(own));
  }
  std::vector<Kernel> parts = std::exchange(guest.guests, {});
  if (!guest.body.empty()) parts.insert(parts.begin(), std::move(guest));
  for (Kernel& part : parts) {
    if (host.body.empty() && !part.apart && (host.stages.empty() || !is_fill(part)))
      llvm::append_range(host.stages, part.stages);
    part.level = level;
    const auto place = std::ranges::upper_bound(host.guests, level, {}, &Kernel::level);
    host.guests.insert(place, std::move(part));
  }
}

void fit_guests(Kernel& host) {
  if (host.body.empty()) {
    Context& context = *host.block->context;
    host.thread = context.axis(context.integer(block_size(host, sharers_of(host))));
  }
  for (Kernel& guest : host.guests) {
    if (!guest.apart && guest.threads() > host.threads()) cut_blocks(guest, host.threads());
  }
}

Kernel empty_host(const Kernel& first) {
  Context& context = *first.block->context;
  Kernel host;
  host.when = context.boolean(false);
  host.stages = first.stages;
  host.reason = first.reason;
  host.work = context.real(0, DType::Float64);
  host.block = context.axis(context.integer(0));
  host.thread = context.axis(context.integer(kRowThreads));
  host.phase = first.phase;
  return host;
}

}  // namespace detfuse::scheduler::cuda
