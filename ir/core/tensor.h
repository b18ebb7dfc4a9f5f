#pragma once

#include <string>

#include "ir/core/expr.h"
#include "ir/support/origin.h"

/// The tensors of a program. One is either an argument or a "stage", which computes it from earlier
/// tensors. Most stages are Maps, with an expression for each element. Scatter, Sort, Scan and
/// Suppress are the few patterns that such an expression cannot state efficiently. A stage says
/// what its values are. Whether they are ever stored is for the scheduler to decide.
namespace detfuse::ir {

/// Tensors have at most this many axes.
inline constexpr size_t kMaxRank = 12;

/// An input, or a stage that computes a tensor from earlier ones.
struct Tensor {
  enum class Kind : uint8_t {
    Input,      ///< An array argument.
    InputList,  ///< An argument that holds one or more arrays of one rank and type.
    Choice,     ///< A fixed list of Input and Map tensors of one rank and type.
    Map,        ///< out[axes...] = body.
    /// For each item, a value of `axes`, and each step of its `loops` where `mask` holds:
    /// out[indices...] is combined with `value`. Elements start as the combiner's identity, and
    /// what is out of range is dropped. Only a Sum of floats may have loops.
    Scatter,
    /// Stable, along the last of `axes`, by `keys`: the first differing key decides. NaN is above
    /// all numbers, and the zeros are equal. It gives the int64 positions of the first elements.
    Sort,
    /// out[..., i] is `value` combined over [0, i] along the last of `axes`.
    Scan,
    /// `axes` end in i and j, over one size. It gives each j, in rising order, for which `mask`
    /// holds and no i < j that it has given has `conflict`; and then -1 to the end. They are int64.
    Suppress,
    Buffer,  ///< Memory that the scheduler adds, and whose kernels it writes itself.
  };

  Kind kind = Kind::Input;
  DType type = DType::Float32;
  /// The op or argument that it came from. Any text: printers must escape it.
  std::string name;
  Origin origin;
  /// Uniform int64 expressions. A list has its length first, and the rest is null since items
  /// differ: use `extent`.
  Exprs shape;
  /// Rises in order of creation, which is program order.
  uint32_t id = 0;

  int parameter = -1;                         ///< Input and InputList: which argument.
  Exprs least, most;                          ///< InputList: bounds on each axis of the items.
  Expr rows;                                  ///< InputList: the sum of the items' first sizes.
  llvm::SmallVector<const Tensor*, 0> items;  ///< Choice.
  Exprs axes;                                 ///< A stage: a Var over [0, size) for each axis.
  Expr body;                                  ///< Map.
  /// A Map that a pass has made in order to share out work is never inlined, for this reason.
  const char* why_stored = nullptr;

  // The stages from Scatter to Suppress. All axes but the last of a Sort, a Scan or a Suppress's
  // result tell apart segments, which are independent.

  /// Scatter: see ScatterParts. Sort: keys. Scan: value. Suppress: conflict, mask. They are
  /// expressions of `axes`, and of no half type.
  Exprs operands;
  /// Scatter and Scan: Sum, Min or Max.
  Combiner combiner = Combiner::Sum;
  /// What a Scatter's author knows of its items. If that is wrong, values may be, but never
  /// accesses.
  enum class Items : uint8_t {
    Any,
    Distinct,  ///< No two go to one element.
    OneEach,   ///< Exactly one goes to each element.
    /// The indices that are not just an axis never fall, in row-major order, as the axes that they
    /// use rise. Items that are masked off come last.
    Ordered,
  };
  Items arrangement = Items::Any;

  bool items_may_collide() const {
    return arrangement != Items::Distinct && arrangement != Items::OneEach;
  }
  /// Whether it is computed by a kernel from expressions of `axes`.
  bool is_stage() const { return kind >= Kind::Map && kind <= Kind::Suppress; }
  /// A Map's body, or another stage's operands.
  llvm::ArrayRef<Expr> expressions() const { return body ? llvm::ArrayRef<Expr>(body) : operands; }
  size_t rank() const { return shape.size(); }
  /// A Load from a list takes the item as its first index.
  bool is_list() const { return kind == Kind::InputList || kind == Kind::Choice; }
};

/// The operands of a Scatter whose result has `rank` axes.
struct ScatterParts {
  ScatterParts(llvm::ArrayRef<Expr> operands, size_t rank)
      : value(operands[0]),
        mask(operands[1]),
        indices(operands.slice(2, rank)),
        loops(operands.drop_front(2 + rank).take_while([](Expr e) { return e.is(Op::Var); })),
        rows(operands.size() > 2 + rank + loops.size() ? operands.back() : Expr()) {}
  explicit ScatterParts(const Tensor& scatter) : ScatterParts(scatter.operands, scatter.rank()) {}
  Expr value;
  Expr mask;
  llvm::ArrayRef<Expr> indices;
  /// Vars, outermost first. Their bounds may come from data.
  llvm::ArrayRef<Expr> loops;
  /// If set, there are no loops, and the result is padding from this index of its first axis on.
  /// Padding may hold anything. The index uses no axis.
  Expr rows;
};

/// What a Symbol stands for.
struct SymbolRef {
  enum class Field : uint8_t {
    Scalar,  ///< An int64 or float64 argument.
    Size,    ///< Of an array's axis.
    Stride,  ///< Of an array's axis, in elements.
    Length,  ///< Of a list.
    Rows,    ///< The sum of the first sizes of a list's items.
    Least,   ///< The smallest size of an axis among a list's items.
    Most,    ///< The largest.
    Count,   ///< A size that comes from data: `parameter` is its place in Program::counts.
    Named,   ///< Arithmetic on other symbols: `parameter` is its place in Context::definitions.
  };
  int parameter = 0;
  Field field = Field::Scalar;
  int axis = 0;

  bool operator==(const SymbolRef&) const = default;
  int64_t pack() const {
    return int64_t{parameter} << 16 | int64_t{static_cast<uint8_t>(field)} << 8 | axis;
  }
  static SymbolRef unpack(int64_t imm) {
    return {static_cast<int>(imm >> 16), static_cast<Field>((imm >> 8) & 255),
            static_cast<int>(imm & 255)};
  }
};

/// The columns of the int64 table, one row an item, through which kernels see an InputList.
struct ItemColumn {
  static constexpr int64_t kAddress = 0;
  /// The sum of the first sizes of the items before.
  static constexpr int64_t kStart = 1;
  static constexpr int64_t size(size_t axis) { return 2 + 2 * static_cast<int64_t>(axis); }
  static constexpr int64_t stride(size_t axis) { return size(axis) + 1; }
  static constexpr int64_t count(size_t item_rank) { return size(item_rank); }
};

}  // namespace detfuse::ir
