#pragma once

#include <llvm/ADT/SetVector.h>

#include <map>
#include <set>

#include "codegen/loop_ir/builder.h"
#include "codegen/lower.h"
#include "ir/analysis/polynomial.h"

namespace detfuse::codegen {

/// Whether the tensor is the caller's, and so may start anywhere.
bool is_foreign(const ir::Tensor* tensor);

/// Whether `offset` moves with `var` through real coordinates alone, as when a map is resampled.
bool resamples(ir::Expr offset, ir::Expr var);

/// Turns one kernel into loop IR. Its parts are in the lower_*.cpp files.
class Lowering {
 public:
  Lowering(const scheduler::Kernel& kernel, const Target& target, IndexWidth width);
  Lowered run();

 private:
  using Expr = ir::Expr;
  using Depth = Builder::Depth;

  /// What a Var stands for in the current block.
  struct Binding {
    Value value;
    /// The lanes in which it is within its range; null for all.
    Value valid;
    /// The most lanes that what depends on it may have.
    int lanes = 1;
    /// If its lanes count up by one: a scalar Var for the first.
    Expr head;
    /// A power of two that divides it, if it is a scalar.
    int64_t multiple = 1;
    /// The block that it holds for.
    int serial = 0;
    /// With `head`, as in a Loop.
    int spacing = 0;
  };

  /// How the lanes of a loop's Var are laid out, as in a Loop.
  struct Lanes {
    int count = 1;
    int tail = 0;
    int spacing = 0;
    bool halves = false;
  };

  /// Values that can be used for as long as the block `serial` is open at `depth`.
  struct Known {
    Values values;
    Depth depth = 0;
    int serial = 0;
    int epoch = 0;
  };

  /// Where an access lies: `pointer` has all lanes' addresses, unless they are `stride` apart.
  struct Address {
    Value pointer;
    ir::Polynomial stride;
    /// A power of two that divides the first address.
    int64_t alignment = 1;
    /// As in a Loop, in strides.
    int spacing = 0;
  };

  /// Neighbouring elements that the kernel reads under one mask, and which of them a Read is.
  struct Record {
    Expr offset;
    int fields = 1;
    int field = 0;
  };

  // lower_statements.cpp
  void lower(const scheduler::Statements& statements);
  void lower(const scheduler::Let& let);
  void lower(const scheduler::Loop& loop);
  void lower(const scheduler::Branch& branch);
  void lower(const scheduler::Barrier& barrier);
  void lower(const scheduler::Atomic& atomic);
  void lower(const scheduler::Await& await);
  void lower(const scheduler::Exchange& exchange);
  void lower(const scheduler::Vote& vote);
  void lower(const scheduler::Claim& claim);
  void bind(Expr var, Value value, int64_t multiple = 1);
  /// The tests `loop.var < size` in the masks of its Reads, whose sizes are known before the loop.
  ir::Exprs guards_on_lanes(const scheduler::Loop& loop) const;
  /// Runs `body` with `var` bound to `lanes` values from `first`, as far as `end`. A run counts as
  /// full only if all of `guards` hold for it, so that it need not test them.
  void for_lanes(Expr var, Value first, Value end, Lanes lanes, int64_t multiple,
                 bool may_be_ragged, llvm::function_ref<void()> body,
                 llvm::ArrayRef<Expr> guards = {});
  /// How far each lane is from the first.
  Value lane_steps(DType type, int lanes, int spacing);
  int64_t multiple_of(Expr e) const;

  // lower_values.cpp
  Value value(Expr e);
  /// The value of `e` with elements of `type`, which for an int64 may be either width.
  Value value(Expr e, DType type);
  Value compute(Expr e);
  Value compute_arithmetic(Expr e);
  Value clamped_coordinate(Expr e);
  Value threshold_test(Expr e);
  Value remainder(Expr e, Value x, Value y);
  Value quotient(Expr e, DType type);
  Value parameter(Parameter parameter);
  const Values* find_known(Expr e) const;
  void remember(Expr e, Values values);
  bool is_narrow(Expr e) const;
  DType storage_type(Expr e) const { return is_narrow(e) ? DType::Int32 : e->type; }
  /// Makes the host see to it that `e` is within `peak_limit`.
  void watch(Expr e);
  Depth depth_of(Expr e) const;
  /// The lanes in which all the Vars of `exprs` are in range; null for all.
  Value valid_lanes(llvm::ArrayRef<Expr> exprs);

  // lower_memory.cpp
  void find_runs(llvm::ArrayRef<Expr> nodes);
  std::pair<Expr, int64_t> split_constant(Expr read) const;
  Record record_of(Expr read);
  Value base_of(const ir::Tensor* tensor, Expr item);
  Value table_entry(const ir::Tensor* list, Expr item, int64_t column);
  Address address_of(const ir::Tensor* tensor, Expr item, Expr offset);
  Value add_terms(Value pointer, const ir::Polynomial& offset);
  Value lane_addresses(const Address& address, int lanes);
  int lanes_in(Expr offset) const;
  Value read(Expr e);
  Value read_lanes(Expr e, Value mask, Depth floor);
  /// A Load from the tensor of `read`.
  Value load_for(Expr read, Value pointer, int lanes, Value mask, int64_t alignment, Depth floor);
  void lower(const scheduler::Store& store);
  void store_transposed(const Address& address, Values rows, Value valid);
  void write(Value pointer, Value data, Value mask, int64_t alignment);

  // lower_gathers.cpp
  Value gather(Expr read, Value pointers, Value mask, Depth floor);
  Value gather_records(Expr read, const Record& record, Value mask, Depth floor);
  Value gather_window(Value pointers, Value mask);
  Value gather_nearby(Value pointers);

  // lower_prefetches.cpp
  /// CPU: asks for what is likely to be read some time after these contiguous lanes.
  void prefetch_for(Expr read, Value pointer, int lanes, Depth floor);
  void prefetch_ahead(Expr read, int lanes, Depth floor);
  void prefetch_sample(Expr read, int lanes, Depth floor);
  void prefetch(Value pointer, int count, Depth floor);

  // lower_loops.cpp
  class Accumulators;
  const Values& results(Expr loop);
  Values fold(Expr loop);
  Values reduce(Expr loop);
  Values reduce_spread(Expr loop);
  void combine_threads(Accumulators& accumulators);
  /// Runs `body` for each value of `var`, which may differ between lanes, and passes it the lanes
  /// that are still running; null for all.
  void iterate(Expr var, llvm::function_ref<void(Value)> body);
  int lanes_of(Expr loop) const;
  DType index_type(Expr var) const;

  const scheduler::Kernel& kernel_;
  ir::Context& context_;
  const Target target_;
  const IndexWidth width_;
  Builder b_;

  llvm::DenseMap<Expr, Binding> bindings_;
  llvm::DenseMap<Expr, Known> known_;
  llvm::DenseMap<const ir::Tensor*, Value> locals_;
  std::map<std::tuple<Parameter::Kind, const void*, DType>, Value> parameters_;
  /// The constants that are added to each offset, by the Read without them.
  llvm::DenseMap<Expr, std::set<int64_t>> runs_;
  /// How many nodes the offsets of some of those have.
  llvm::DenseMap<Expr, size_t> tap_lengths_;
  /// What reads a tensor that the kernel writes, and so must stay in the statement that it is part
  /// of. Its value holds only within an epoch, which ends when such a tensor may change.
  llvm::DenseSet<Expr> pinned_;
  llvm::DenseSet<const ir::Tensor*> changing_;
  int epoch_ = 0;
  llvm::DenseSet<const ir::Tensor*> written_;
  /// Whether the kernel has a StreamingStore.
  bool streams_ = false;
  Depth statement_depth_ = 0;
  llvm::SetVector<Expr> watched_;
  /// CUDA: how often each quotient is used.
  llvm::DenseMap<Expr, int> quotient_uses_;
};

}  // namespace detfuse::codegen
