#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "ir/support/dtype.h"

namespace detfuse {

namespace ir {
struct Node;
struct Tensor;
}  // namespace ir
namespace detail {
class Builder;
class Trace;
}  // namespace detail

class Graph;
class Value;
struct Slice;
struct NewAxis {};
struct Ellipsis {};

/// One entry of a subscript: an integer, a tensor of integers, a slice, `None` or `...`.
using Index = std::variant<Value, Slice, NewAxis, Ellipsis>;
/// Integer literals or expressions of sizes.
using Shape = std::vector<Value>;
/// Axes. Negative ones count from the end.
using Dims = std::vector<int64_t>;

/// An immutable handle that is cheap to copy and keeps its graph alive. It is one of:
///
/// - a literal, which belongs to no graph;
/// - a scalar: a size, a scalar argument, a loop index, or an expression of those;
/// - a tensor.
///
/// Literals, sizes and scalar arguments are weak, as Python's numbers are in PyTorch: among
/// themselves they compute in int64 and float64, and beside a tensor they take its type.
class Value {
 public:
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): numbers stand for literals.
  template <std::integral T>
  Value(T value)
      : bits_(static_cast<int64_t>(value)),
        dtype_(std::same_as<T, bool> ? DType::Bool : DType::Int64) {}
  template <std::floating_point T>
  Value(T value)
      : bits_(std::bit_cast<int64_t>(static_cast<double>(value))), dtype_(DType::Float64) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_literal() const { return trace_ == nullptr; }
  bool is_tensor() const { return tensor_ != nullptr; }
  bool is_weak() const { return weak_; }
  /// Whether it is one number for a whole call: it depends on no element and no loop index.
  bool is_uniform() const;
  /// Whether it is made from a size that comes from data. The host knows any other uniform value
  /// before a launch.
  bool is_counted() const;
  /// Throws ArgumentError for a literal.
  Graph graph() const;

  DType dtype() const { return dtype_; }
  /// 0 for all but tensors.
  int64_t rank() const;
  Shape shape() const;
  Value size(int64_t dim) const;
  Value numel() const;

  /// The number, if this is an integer or bool that is the same at every call. It adds no guard.
  std::optional<int64_t> constant_integer() const;
  /// The same, for a number of any type.
  std::optional<double> constant_real() const;

  /// Python's `x[a, b, ...]`. See `index` in csrc/ops/tensor/indexing.h.
  template <class... Indices>
  Value operator()(const Indices&... indices) const {
    return subscript({Index(indices)...});
  }

 private:
  friend class detail::Builder;
  Value subscript(const std::vector<Index>& indices) const;

  std::shared_ptr<detail::Trace> trace_;
  const ir::Tensor* tensor_ = nullptr;
  const ir::Node* scalar_ = nullptr;
  /// A literal's ir::Number.
  int64_t bits_ = 0;
  DType dtype_ = DType::Int64;
  bool weak_ = true;
};

/// Python's `start:stop:step`. The step is positive; `flip` reverses an axis.
struct Slice {
  std::optional<Value> start{};
  std::optional<Value> stop{};
  Value step = 1;
};

}  // namespace detfuse
