#pragma once

#include <llvm/ADT/DenseMap.h>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/core/context.h"

/// A whole function in the IR: its parameters, stages and outputs, and the conditions on a call.
/// There are two kinds of condition. A Requirement is on sizes, and the host tests it. A Check is
/// on the contents of tensors, and a kernel tests it.
namespace detfuse::ir {

/// Text with numbers that are only known at a call: parts[0] values[0] parts[1] ... parts[n].
struct Message {
  std::vector<std::string> parts{""};
  /// Uniform expressions.
  std::vector<Expr> values;

  Message& operator<<(std::string_view text) {
    parts.back() += text;
    return *this;
  }
  Message& operator<<(Expr value) {
    values.push_back(value);
    parts.emplace_back();
    return *this;
  }
};

struct Parameter {
  std::string name;
  /// An Input or InputList; null for a scalar.
  const Tensor* tensor = nullptr;
  /// The tensor's type; Int64 or Float64 for a scalar.
  DType type = DType::Float32;
};

/// A uniform condition on sizes and scalars. The host tests these in order before any launch, and
/// throws ShapeError for the first that fails. Range analysis takes them as facts.
struct Requirement {
  Expr condition;
  Message message;
  Origin origin;
};

/// A test of data that fails the call with BoundsError. It is a root of the program, over a domain
/// of its own: only a proof that `ok` always holds removes it. It reads as
///
///     roi_align: boxes[17, 0] is 2, but input has 2 images (valid: 0..1)
///     `op`       `subject`    `value`   `target` `size` `unit`
struct Check {
  /// Vars over [0, size). The first failure in row-major order is reported.
  Exprs axes;
  Expr ok;
  /// The offending value, of any type but the half types, and the int64 size that it missed.
  Expr value;
  Expr size;
  /// Valid values start at -size rather than 0.
  bool wraps = false;

  std::string op;
  /// The text before and after the position: "boxes[" and ", 0]". Both are dropped with the
  /// position if there are no axes, but for the part of `subject` before its last '['.
  std::string subject;
  std::string subject_end = "]";
  std::string target;
  std::string unit;
  /// Context::tensor_count() when the op was built. The failure of lowest order is reported.
  uint32_t order = 0;
  Origin origin;
};

/// A size that comes from data. Its symbol is uniform like any other, so every op takes it.
/// The scheduler decides whether the host reads it or it stays on the device.
struct Count {
  /// A 0-d int64 Map, whose value is in [0, capacity].
  const Tensor* tensor = nullptr;
  /// Uniform. It may use earlier counts.
  Expr capacity;
};

/// A function from arguments to tensors. All Maps of the context belong to it, dead ones too.
struct Program {
  std::string name;
  std::shared_ptr<Context> context = std::make_shared<Context>();
  std::vector<Parameter> parameters;
  std::vector<Requirement> requirements;
  /// Symbols that the requirements pin to a constant or to an expression of other symbols. A
  /// value may use symbols that are bound themselves, but never in a cycle.
  std::vector<std::pair<Expr, Expr>> bindings;
  /// A requirement that uses one of these is tested once that is known. No binding uses one.
  std::vector<Count> counts;
  std::vector<Check> checks;
  /// Distinct Maps. Each is returned as a new, row-major array.
  std::vector<const Tensor*> outputs;

  /// By id, the stages that take their gradient from another tensor of their shape: see
  /// ir/autodiff/gradient.h. With a null one, a stage passes no gradient on.
  std::map<uint32_t, const Tensor*> surrogates;
  /// The ids of the stages whose loads fail no call. One that is out of range gives its fill.
  std::set<uint32_t> unchecked;
  /// For the Loads that users wrote themselves. Any other has the origin of its stage.
  llvm::DenseMap<Expr, Origin> load_origins;

  /// Makes the stages from id `first` on unchecked.
  void exempt_from(uint32_t first);

  /// The symbol for a new count: `value`, an int64 with no free Var, clamped to [0, capacity].
  Expr add_count(std::string op, Expr value, Expr capacity);
  Expr count_symbol(size_t index) const {
    return context->symbol({static_cast<int>(index), SymbolRef::Field::Count});
  }
};

/// How many of a program's counts must be known to evaluate `exprs`: one more than the last used.
size_t counts_needed(llvm::ArrayRef<Expr> exprs);

}  // namespace detfuse::ir
