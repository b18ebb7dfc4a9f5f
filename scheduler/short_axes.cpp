#include "scheduler/short_axes.h"

#include <llvm/ADT/MapVector.h>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/passes/specialise.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/fusion/fusion.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

using Sizes = std::vector<LikelySize>;

constexpr int64_t kMaxFields = 8;
/// An axis whose first few elements are picked out holds fields, if they are at least this many.
constexpr int64_t kLeastNamedFields = 3;

/// Whether `size` is that of an array's axis other than its first.
bool may_fix(Expr size) {
  if (!size.is(Op::Symbol)) return false;
  const SymbolRef symbol = SymbolRef::unpack(size->imm);
  return symbol.field == SymbolRef::Field::Size && symbol.axis > 0;
}

void add(Sizes& sizes, int parameter, int axis, int64_t size, bool is_record) {
  const auto is_same = [&](const LikelySize& known) {
    return known.parameter == parameter && known.axis == axis && known.size == size;
  };
  if (size > 1 && llvm::none_of(sizes, is_same))
    sizes.push_back({parameter, axis, size, is_record});
}

void add(Sizes& sizes, Expr symbol, int64_t size) {
  const SymbolRef ref = SymbolRef::unpack(symbol->imm);
  add(sizes, ref.parameter, ref.axis, size, /*is_record=*/false);
}

void add_up_to(Sizes& sizes, Expr symbol, int64_t least, int64_t most) {
  for (int64_t size = least; size <= most && may_fix(symbol); ++size) add(sizes, symbol, size);
}

bool loads_input(Expr e) { return e.is(Op::Load) && e->tensor->kind == Tensor::Kind::Input; }

void add_records(llvm::ArrayRef<Expr> nodes, Sizes& sizes) {
  struct Reads {
    /// The last of the first few fields that a Load is confined to, and whether one is not.
    int64_t last = 0;
    bool reads_further = false;
    /// Whether a Load does more than run along the first few, as one of the best few boxes does.
    bool picks = false;
  };
  llvm::MapVector<std::pair<const Tensor*, size_t>, Reads> axes;
  for (const Expr e : nodes) {
    for (size_t axis = 1; loads_input(e) && axis < e->tensor->rank(); ++axis) {
      Reads& reads = axes[{e->tensor, axis}];
      if (e[axis]->range.max < kMaxFields) {
        reads.last = std::max(reads.last, e[axis]->range.max);
        reads.picks |= !e[axis].is(Op::Var) && e[axis]->range.max > 0;
      } else {
        reads.reads_further = true;
      }
    }
  }
  for (const auto& [place, reads] : axes) {
    const auto [input, axis] = place;
    if (!input->shape[axis].is(Op::Symbol)) continue;
    const bool is_last = axis + 1 == input->rank();
    if (is_last && !reads.reads_further)
      add(sizes, input->parameter, static_cast<int>(axis), reads.last + 1, true);
    const bool has_fields = is_last || (reads.picks && !reads.reads_further);
    if (has_fields && reads.last + 1 >= kLeastNamedFields)
      add_up_to(sizes, input->shape[axis], reads.last + 1, kMaxFields);
  }
}

/// The axes along which rows of one input are compared with each row of another.
void add_coordinates(llvm::ArrayRef<Expr> nodes, Sizes& sizes) {
  for (const Expr loop : nodes) {
    if (!loop.is(Op::Reduce) && !loop.is(Op::Fold)) continue;
    // Homogeneous coordinates have one more.
    const bool is_padded = loop[0][1].is(Op::Add) && loop[0][1][1].equals(1);
    const Expr length = is_padded ? loop[0][1][0] : loop[0][1];
    if (!may_fix(length)) continue;
    Exprs rows = llvm::to_vector<4>(nodes_of(loop));
    llvm::erase_if(rows, [&](Expr e) {
      return !loads_input(e) || e->tensor->rank() < 2 || Access(e).indices.back() != loop[0];
    });
    const auto has_own_axis = [](Expr a, Expr b) {
      return llvm::any_of(a->vars, [b](Expr var) { return !b.uses(var); });
    };
    const auto is_paired = [&](Expr e) {
      return has_own_axis(e, rows[0]) && has_own_axis(rows[0], e);
    };
    if (llvm::any_of(rows, is_paired)) add_up_to(sizes, length, 2, kMaxUnrolled);
  }
}

/// Only once views are inlined does it show how inputs are read.
std::vector<Expr> fused_nodes(const Program& program) {
  std::vector<Root> roots;
  for (const Tensor* output : program.outputs) roots.push_back({output, {}});
  for (const Count& count : program.counts) roots.push_back({count.tensor, {}});
  Exprs values;
  for (const Group& group : fuse(*program.context, roots)) llvm::append_range(values, group.values);
  return nodes_of(values);
}

/// The sizes of which the requirements allow just one small value.
void add_only_solutions(const Program& program, Sizes& sizes) {
  llvm::MapVector<Expr, Exprs> conditions;
  for (const Requirement& requirement : program.requirements) {
    for (const Expr test : conjuncts(requirement.condition)) {
      std::vector<Expr> symbols = nodes_of(test);
      llvm::erase_if(symbols, [](Expr e) { return !e.is(Op::Symbol); });
      if (test.is(Op::Eq) && symbols.size() == 1 && may_fix(symbols[0]))
        conditions[symbols[0]].push_back(test);
    }
  }
  for (const auto& [symbol, tests] : conditions) {
    llvm::SmallVector<int64_t> solutions;
    for (int64_t size = 2; size <= 2 * kMaxFields; ++size) {
      Rewriter with_size(*program.context);
      with_size.replace(symbol, literal(symbol, size));
      if (llvm::all_of(with_size(tests), [](Expr e) { return e.equals(1); }))
        solutions.push_back(size);
    }
    if (solutions.size() == 1 && solutions[0] <= kMaxFields) add(sizes, symbol, solutions[0]);
  }
}

/// Lines up the two shapes of a reshape from their starts. Where they first differ, a free size may
/// be the constant across from it, or the product of several.
void line_up(llvm::ArrayRef<Expr> own, llvm::ArrayRef<Expr> other, Sizes& sizes) {
  while (!own.empty() && !other.empty() && own[0] == other[0]) {
    own = own.drop_front();
    other = other.drop_front();
  }
  if (own.size() < 2 || !may_fix(own[0])) return;
  // An axis that is cut into pieces of a constant size, as an image's is, has more than one.
  const auto counts_pieces = [&](Expr size) { return size.is(Op::Div) && size[0] == own[0]; };
  if (llvm::any_of(other, counts_pieces)) return;
  Expr product = literal(own[0], 1);
  for (const Expr size : other.take_while([](Expr e) { return e.is(Op::Const); })) {
    product = product * size;
    add(sizes, own[0], product->imm);
  }
}

void add_reshaped_axes(const Program& program, Sizes& sizes) {
  const auto divides = [](Expr index) { return index.is(Op::Div) || index.is(Op::Mod); };
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    const Tensor& map = *program.context->tensor(id);
    if (!map.body || !map.body.is(Op::Load) || map.body->tensor->is_list() ||
        llvm::none_of(Access(map.body).indices, divides))
      continue;
    Exprs to = map.shape;
    Exprs from = map.body->tensor->shape;
    for (int end = 0; end < 2; ++end) {
      line_up(from, to, sizes);
      line_up(to, from, sizes);
      std::ranges::reverse(to);
      std::ranges::reverse(from);
    }
  }
}

}  // namespace

int short_channel_axis(DType type, llvm::ArrayRef<int64_t> shape) {
  const int rank = static_cast<int>(shape.size());
  const auto is_few = [&](int axis) { return shape[axis] > 1 && shape[axis] <= kMaxUnrolled; };
  const bool pixels = is_small_integer(type);
  if (rank < 3) return -1;
  if (pixels && is_few(rank - 1)) return rank - 1;
  return (pixels || rank == 4) && is_few(rank - 3) ? rank - 3 : -1;
}

std::vector<LikelySize> find_likely_sizes(const Program& program) {
  // These make nodes, and other threads may be reading the program's own context.
  const Program copy = specialise(program);
  Sizes sizes;
  const std::vector<Expr> nodes = fused_nodes(copy);
  add_records(nodes, sizes);
  add_coordinates(nodes, sizes);
  add_only_solutions(copy, sizes);
  add_reshaped_axes(copy, sizes);
  return sizes;
}

}  // namespace detfuse::scheduler
