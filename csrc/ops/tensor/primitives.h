#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "csrc/core/graph.h"

/// What the built-in ops are made of, for writing one's own. Each body is called while the graph is
/// built, with int64 scalars for the loop indices, and works on scalars and 0-d tensors. A value
/// that depends on those indices must not be used once the body has returned.
namespace detfuse {

/// out[i...] = body(i...). `name` stands for the op in plans and errors.
Value compute(const Graph& graph, const Shape& shape,
              const std::function<Value(const std::vector<Value>&)>& body,
              std::string name = "compute");

/// Combines body(i) over lo <= i < hi, in a fixed but unspecified order. The bounds may depend on
/// loop indices and on data. `combiner` is "sum", "min", "max", "argmin" or "argmax". An empty
/// range gives 0, the type's highest value, its lowest, or lo.
Value reduce(const Graph& graph, const Value& lo, const Value& hi,
             const std::function<Value(const Value&)>& body, std::string_view combiner = "sum");

/// state = body(i, state) for i from lo up to hi - 1, starting from `init`. Each accumulator keeps
/// its type. One that starts weak takes the type that the body gives it, for which the body may be
/// called again.
std::vector<Value> fold(
    const Graph& graph, const Value& lo, const Value& hi, const std::vector<Value>& init,
    const std::function<std::vector<Value>(const Value&, const std::vector<Value>&)>& body);

/// Greedy selection among `n` items, of which NMS is one case. It visits j = 0, 1, ... and keeps
/// each that `mask` allows, unless `conflict(i, j)` holds for an i that it has kept. It stops after
/// `limit`. The result is the kept positions: a rising int64 vector whose size depends on data.
///
/// `conflict` gives a bool, and may load and loop. It may be tried on any pair of items, so a load
/// in it that is out of range gives its fill and fails nothing. `mask` is a bool [n], or a scalar.
Value suppress(const Graph& graph, const Value& n,
               const std::function<Value(const Value& i, const Value& j)>& conflict,
               const Value& mask = true, const std::optional<Value>& limit = {});

struct KeptPositions {
  /// int64 [batch, min(limit, n)]: each row's kept positions, then -1.
  Value positions;
  /// int32 [batch].
  Value counts;
};
/// `suppress` for each of `batch` independent rows at once. `mask` broadcasts to [batch, n].
KeptPositions batched_suppress(
    const Graph& graph, const Value& batch, const Value& n,
    const std::function<Value(const Value& row, const Value& i, const Value& j)>& conflict,
    const Value& mask = true, const std::optional<Value>& limit = {});

/// x[indices] where `mask` holds, else `fill`. Indices do not wrap, and one that is out of range
/// where the mask holds fails the call with BoundsError.
Value load(const Value& x, const std::vector<Value>& indices, const Value& mask = true,
           const Value& fill = 0);
/// The same, from the list's item number `item`.
Value load(const List& list, const Value& item, const std::vector<Value>& indices,
           const Value& mask = true, const Value& fill = 0);

}  // namespace detfuse
