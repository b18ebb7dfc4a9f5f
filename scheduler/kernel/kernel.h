#pragma once

#include <llvm/ADT/STLExtras.h>

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/core/tensor.h"
#include "scheduler/fusion/group.h"

/// A scheduled kernel: statements that say which thread and lane computes which element. Their
/// expressions reach memory through Reads only, which are safe wherever their Vars are in range.
/// So a statement never takes a Var out of its range, and codegen may move any expression outward.
/// The exception is a Read of a tensor that the kernel writes, which is made where it stands.
namespace detfuse::scheduler {

struct Statement;
using Statements = std::vector<Statement>;

/// Binds `var` for the statements that follow.
struct Let {
  ir::Expr var;
  ir::Expr value;
};

/// Runs `body` with `var` at begin, begin + step, ... below `end`; at most once if `step` is null.
/// With several lanes, each run also covers the values that follow, as far as `end`. Loops with
/// several lanes do not nest.
struct Loop {
  /// The lanes are consecutive values, and the loop runs to its end.
  struct Plain {};
  /// CPU, with `tail_lanes`: a run that does not fill its lanes first tries half as many.
  struct HalvedTail {};
  /// CUDA: the lanes are groups of kGroupLanes that start `spacing` apart, so that threads can take
  /// turns in memory. `step` is null.
  struct Spaced {
    int spacing = 0;
  };
  /// CUDA: the loop ends after a run that leaves `condition` true. There is one lane.
  struct Until {
    ir::Expr condition;
  };
  /// CUDA: the loop takes the turns that the kernel's Spread gives a thread, of which there are at
  /// most `turns`. They are written out, and the Spread's Reduces over the same range use them too.
  /// So what both need is worked out once, and is held in registers.
  struct Held {
    int turns = 0;
  };
  using Kind = std::variant<Plain, HalvedTail, Spaced, Until, Held>;

  ir::Expr var;
  ir::Expr begin;
  ir::Expr end;
  ir::Expr step;
  int lanes = 1;
  /// If not 0, a run that does not fill its lanes is made this many lanes at a time; on CUDA it is
  /// always one. A run then counts as full only if it passes its Reads' tests `var < size` too.
  int tail_lanes = 0;
  Statements body;
  Kind kind = Plain{};

  /// The spacing of a Spaced loop; 0 for any other.
  int spacing() const {
    const auto* spaced = std::get_if<Spaced>(&kind);
    return spaced ? spaced->spacing : 0;
  }
  /// The condition of an Until loop; null for any other.
  ir::Expr until() const {
    const auto* until = std::get_if<Until>(&kind);
    return until ? until->condition : ir::Expr();
  }
};
inline constexpr int kGroupLanes = 4;

/// Writes `values` to consecutive elements from `offset`; only the first `count`, if that is set.
struct Store {
  const ir::Tensor* tensor = nullptr;
  ir::Expr offset;
  ir::Exprs values;
  ir::Expr count;
  /// CPU, if set and true: whole aligned registers go past the cache. It is the same in every lane.
  ir::Expr nontemporal;
};

/// CPU: asks the cache for `count` elements from `offset` on, which need not exist. The kernel
/// must also read the tensor, which is no list.
struct Prefetch {
  const ir::Tensor* tensor = nullptr;
  ir::Expr offset;
  int count = 1;
};

/// `condition` is the same in every lane.
struct Branch {
  ir::Expr condition;
  Statements then;
  Statements otherwise;
};

/// Waits for the other threads of the block.
struct Barrier {};

/// CUDA: combines `value` into an element of 4 or 8 bytes as one step, and binds `previous`, if
/// that is set. Floats take no Sum, and their -0 counts as less than +0. If it `publishes`, whoever
/// sees it also sees what the block wrote before its last Barrier.
struct Atomic {
  ir::Combiner combiner = ir::Combiner::Sum;
  const ir::Tensor* tensor = nullptr;
  ir::Expr offset;
  ir::Expr value;
  ir::Expr previous;
  bool publishes = false;
};

/// CUDA: waits until an Atomic has made an int64 element at least `least`, and binds `var` to it.
/// If it `acquires`, then after a Barrier the whole block sees what that published.
struct Await {
  ir::Expr var;
  const ir::Tensor* tensor = nullptr;
  ir::Expr offset;
  ir::Expr least;
  bool acquires = true;
};

/// The threads of a CUDA warp, all of which must run the next three statements together.
inline constexpr int kWarp = 32;

/// Binds `var` to the int64 `value` of the thread whose index differs by the bit `distance`.
struct Exchange {
  ir::Expr var;
  ir::Expr value;
  int distance = 1;
};

/// Binds those that are set of: the int32 with a bit for each thread where `condition` holds, the
/// number of those threads, and the number of them that come before this one.
struct Vote {
  ir::Expr condition;
  ir::Expr bits;
  ir::Expr total;
  ir::Expr before;
};

/// As if the threads took turns by rising index, each binds `var` to the int32 element `bin` from
/// `offset`, and adds 1 to it. `offset` is the same in all, and `bin` is below 2^`bits`.
struct Claim {
  ir::Expr var;
  const ir::Tensor* tensor = nullptr;
  ir::Expr offset;
  ir::Expr bin;
  int bits = 0;
};

struct Statement : std::variant<Let, Loop, Store, Prefetch, Branch, Barrier, Atomic, Await,
                                Exchange, Vote, Claim> {
  using variant::variant;
  const variant& kind() const { return *this; }
};

/// How a kernel shares out each Reduce that is inside no other: over `lanes` lanes of each of
/// 2^`log2_threads` neighbouring threads, all of which get the result.
struct Spread {
  int lanes = 1;
  /// Uniform; null for one thread.
  ir::Expr log2_threads;

  bool shares() const { return lanes > 1 || log2_threads; }
};

/// What `runtime/cpu/sort.h` does in place of generated code. If its kernel has a body, no word is
/// stored. The sort then runs each block itself, to get the next kPieceKeys of a segment's keys at
/// the start of `scratch`, and passes the address that suits it for that.
struct RadixSort {
  static constexpr int64_t kPieceKeys = 4096;
  /// A thread needs `scratch` for this many elements to select `limit` of any number.
  template <class Size>
  static Size selection_room(Size limit) {
    return limit * 10 + (16 + kPieceKeys / 4);
  }

  /// Their last axis is the one to sort along.
  std::vector<const ir::Tensor*> words;
  const ir::Tensor* order = nullptr;
  /// 32 bytes for each of `room` elements.
  const ir::Tensor* scratch = nullptr;
  ir::Expr segments;
  ir::Expr count;
  ir::Expr room;
};

/// A schedule that was tried for a group before the one that made a kernel, and why it left the
/// kernel's calls to later ones.
struct Declined {
  const char* schedule = "";
  const char* reason = "";
};

/// How the levels of a CUDA kernel's guests follow each other. A call either launches the kernel
/// again for the next level, or has that level's blocks wait for the earlier ones.
struct Chain {
  /// Uniform, for each level: whether it is in the same launch as the one before.
  ir::Exprs joins;
  /// Two int64 zeros for each level: the tickets taken and the blocks done in a launch that starts
  /// there.
  const ir::Tensor* counters = nullptr;
};

struct Kernel {
  /// The tensors that it computes, fused ones too, in program order. They bear their ops' names.
  std::vector<const ir::Tensor*> stages;
  /// Why its results are stored, and how it is scheduled, in words.
  std::string reason;
  std::string description;
  /// The name of the schedule that made it, and those before that one in the back end's list.
  std::string schedule;
  std::vector<Declined> declined;
  /// Whether its stores go where items say, and are skipped if that is out of range.
  bool guards_stores = false;

  /// Uniform: whether a call runs it, and a float64 estimate of its scalar operations.
  ir::Expr when;
  ir::Expr work;

  /// Vars over the blocks, and over the threads of a block. The CPU has one thread in a block.
  ir::Expr block;
  ir::Expr thread;
  /// Buffers of constant size that each block has to itself.
  std::vector<const ir::Tensor*> locals;
  Spread spread;
  Statements body;
  std::optional<RadixSort> radix_sort;
  /// How many times the host has read counts when it launches this.
  size_t phase = 0;

  /// Whether it only makes checks, and if so whether every call does, or those with unusual sizes.
  enum class Role : uint8_t { Work, Check, SeldomCheck };
  Role role = Role::Work;
  /// CUDA: if `rows_kernel` made it, from what. It can be made again for a smaller block.
  std::optional<Group> rows;
  /// CUDA: the small kernels that horizontal fusion has put in its launch, by rising `level`. Their
  /// blocks come before its own. Each runs by its own `when`, even if this one does not.
  std::vector<Kernel> guests;
  /// Of a guest: it depends only on those guests that have lower levels. A kernel with guests above
  /// level 0 has no blocks of its own, and has a `chain`.
  size_t level = 0;
  /// Of a guest that is too heavy to share a launch: it is a kernel by itself, which a call
  /// launches just before the rest of its level.
  bool apart = false;
  std::optional<Chain> chain;

  ir::Expr blocks() const { return block[1]; }
  int threads() const { return static_cast<int>(thread[1]->imm); }
};

/// The guests of a kernel, and then itself unless it has no work of its own. Functions that
/// take a kernel leave its guests out, unless they say otherwise.
std::vector<const Kernel*> parts_of(const Kernel& kernel);

/// Uniform: how many blocks a call runs of this kernel.
ir::Expr running_blocks(const Kernel& kernel);

/// Uniform: how many blocks a call runs of the parts of each level, but for those that are apart.
ir::Exprs blocks_by_level(const Kernel& kernel);

/// A launch that a call may make of a kernel: that of the blocks [first, first + blocks) of its
/// parts laid end to end. The first `awaited` of them are those that others wait for.
struct LaunchRange {
  ir::Expr first;
  ir::Expr blocks;
  ir::Expr awaited;
};

/// One for each level, which is all zeros but for `first` if that joins the level before.
std::vector<LaunchRange> launches_of(const Kernel& kernel);

/// Every expression that the statements evaluate.
std::vector<ir::Expr> expressions_of(const Statements& statements);

/// Replaces each of those, and each Var that the statements bind.
void rewrite_all(Statements& statements, llvm::function_ref<ir::Expr(ir::Expr)> rewrite);

/// The tensors that a kernel reads or writes, with the items of each Choice in its place.
std::vector<const ir::Tensor*> tensors_of(const Kernel& kernel);

/// Those that it writes, but for its locals.
std::vector<const ir::Tensor*> results_of(const Kernel& kernel);

/// The bytes of its locals, when each is padded to a multiple of `alignment`.
int64_t local_bytes(const Kernel& kernel, int64_t alignment = 1);

/// One launch that does the work of several independent kernels with the same number of threads.
Kernel concatenate(std::vector<Kernel> kernels);

}  // namespace detfuse::scheduler
