#include "scheduler/cuda/cooperation.h"

#include "ir/core/rewrite.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Past this many bytes for each thread, a Relay passes no more parts.
constexpr int kMaxRelayBytes = 80;

}  // namespace

Expr word_var(Context& context, DType type) {
  const auto [least, most] = Interval::of(type);
  return context.var(context.integer(least), context.integer(most == INT64_MAX ? most : most + 1));
}

Statements take_ticket(Kernel& kernel, Setting& setting, llvm::ArrayRef<Expr> grid,
                       const Tensor* counter, Expr offset) {
  Context& context = setting.context;
  const Tensor* turn = setting.add_local(kernel, DType::Int64, 1);
  const Expr zero = context.integer(0);
  const Expr ticket = context.axis(kernel.blocks());
  Statements statements{Branch{eq(kernel.thread, 0),
                               {Atomic{Combiner::Sum, counter, offset, context.integer(1), ticket},
                                Store{turn, zero, {ticket}, {}}},
                               {}},
                        Barrier{}, Let{ticket, read(turn, zero)}};
  llvm::append_range(statements, bind_axes(grid, ticket));
  return statements;
}

Expr sum_before(Kernel& kernel, Setting& setting, Expr value, Statements& statements) {
  Context& context = setting.context;
  const Expr thread = kernel.thread;
  const Expr zero = context.integer(0);
  Expr before = zero;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Expr theirs = word_var(context);
    statements.emplace_back(Exchange{theirs, value, distance});
    before = before + select(ne(thread & distance, 0), theirs, zero);
    value = value + theirs;
  }
  const int warps = kernel.threads() / kWarp;
  const Tensor* sums = setting.add_local(kernel, DType::Int64, warps);
  statements.emplace_back(
      Branch{eq(thread % kWarp, 0), {Store{sums, thread / kWarp, {value}, {}}}, {}});
  statements.emplace_back(Barrier{});
  for (int warp = 0; warp + 1 < warps; ++warp)
    before = before + select(gt(thread / kWarp, warp), read(sums, zero + warp), zero);
  return before;
}

Relay::Relay(Kernel& kernel, Setting& setting)
    : sender(setting.context.axis(kernel.thread[1])), kernel_(kernel), setting_(setting) {}

Expr Relay::pass(Expr value) {
  const bool narrow =
      value->type == DType::Int64 && value->range.within(Interval::of(DType::Int32));
  const DType type = narrow ? DType::Int32 : value->type;
  const Tensor* table = setting_.add_local(kernel_, type, kernel_.threads());
  stores.emplace_back(Store{table, kernel_.thread, {cast(value, type)}, {}});
  bytes_ += size_of(type);
  return cast(read(table, sender), value->type);
}

Exprs Relay::pass_parts(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> senders, Expr receivers) {
  const auto is_bound = [&](Expr var) {
    return var != receivers && llvm::any_of(exprs, [var](Expr e) { return e.uses(var); });
  };
  Rewriter split(setting_.context, [&](Expr e, Rewriter&) {
    if (llvm::is_contained(senders, e) ||
        llvm::none_of(senders, [e](Expr var) { return e.uses(var); })) {
      return e;
    }
    if (!llvm::all_of(e->vars, is_bound)) return Expr();
    if (bytes_ >= kMaxRelayBytes) return e;
    // Arithmetic on indices would lose its range and alignment.
    return e->type != DType::Int64 || e.is(Op::Read) || e.is(Op::Result) ? pass(e) : Expr();
  });
  return split(exprs);
}

Statements Relay::rebind(llvm::ArrayRef<Expr> vars, const Statements& statements) {
  const std::vector<Expr> exprs = expressions_of(statements);
  Statements all;
  for (const Expr var : vars) {
    if (llvm::any_of(exprs, [var](Expr e) { return e.uses(var); }))
      all.emplace_back(Let{var, pass(var)});
  }
  llvm::append_range(all, statements);
  return all;
}

LoadBalancer::LoadBalancer(Kernel& kernel, Setting& setting, int64_t most)
    : relay(kernel, setting),
      number(setting.context.axis(setting.context.integer(most))),
      kernel_(kernel),
      setting_(setting),
      starts_(setting.add_local(kernel,
                                most * kernel.threads() <= INT32_MAX ? DType::Int32 : DType::Int64,
                                kernel.threads() + 1)),
      first_(setting.context.axis(number[1] * kernel.threads())),
      total_(setting.context.axis(first_[1] + 1)) {}

Expr LoadBalancer::start_of(Expr thread) const { return cast(read(starts_, thread), DType::Int64); }

Store LoadBalancer::set_start(Expr thread, Expr start) const {
  return {starts_, thread, {cast(start, starts_->type)}, {}};
}

Statements LoadBalancer::offer(Expr count) const {
  Statements statements = relay.stores;
  statements.emplace_back(set_start(kernel_.thread, count));
  return statements;
}

Statement LoadBalancer::with_piece(const Statements& body) const {
  const Expr piece = first_ + kernel_.thread;
  Expr sender = literal(piece, 0);
  for (int step = kernel_.threads() / 2; step > 0; step /= 2)
    sender = select(le(start_of(sender + step), piece), sender + step, sender);
  Statements statements{Let{relay.sender, sender}, Let{number, piece - start_of(relay.sender)}};
  llvm::append_range(statements, body);
  return Branch{lt(piece, total_), std::move(statements), {}};
}

Statements LoadBalancer::run_rounds(const Statements& offers, Statements round, Expr replays) {
  const Expr thread = kernel_.thread;
  const Expr count = word_var(setting_.context);
  const Expr start = word_var(setting_.context);
  Statements all{set_start(thread, thread[0])};
  llvm::append_range(all, offers);
  all.emplace_back(Let{count, start_of(thread)});
  const Expr before = sum_before(kernel_, setting_, count, all);
  Loop rounds = serial_loop(first_, first_[0], total_, 1, std::move(round));
  rounds.step = thread[1];
  const Branch note_total{eq(thread, thread[1] - 1), {set_start(thread[1], start + count)}, {}};
  llvm::append_range(
      all, Statements{Let{start, before}, set_start(thread, start), note_total, Barrier{}});
  if (!replays) replays = setting_.context.boolean(false);
  return {Branch{~replays, std::move(all), {}},
          Let{total_, select(replays, literal(count, 1), start_of(thread[1]))}, rounds, Barrier{}};
}

}  // namespace detfuse::scheduler::cuda
