#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Ops that rearrange elements. They are fused into their users, and copy nothing themselves.
namespace detfuse {

Value permute(const Value& x, const Dims& dims);
Value transpose(const Value& x, int64_t dim0, int64_t dim1);
Value flip(const Value& x, const Dims& dims);

/// One size may be -1.
Value reshape(const Value& x, const Shape& shape);
Value flatten(const Value& x, int64_t start_dim = 0, int64_t end_dim = -1);
Value unsqueeze(const Value& x, int64_t dim);
/// Drops those of `dims` (by default, of all axes) that have size 1. Each free size is guarded.
Value squeeze(const Value& x, const Dims& dims = {});

/// -1 keeps a size.
Value expand(const Value& x, const Shape& shape);
Value repeat(const Value& x, const Shape& repeats);
/// `indexing` is "ij" or "xy".
std::vector<Value> meshgrid(const std::vector<Value>& vectors, std::string_view indexing = "ij");

Value slice(const Value& x, int64_t dim, const Slice& range);
Value narrow(const Value& x, int64_t dim, const Value& start, const Value& length);
Value select(const Value& x, int64_t dim, const Value& index);

// The number of pieces is fixed in the graph, so these guard it.
std::vector<Value> unbind(const Value& x, int64_t dim = 0);
std::vector<Value> split(const Value& x, const Value& split_size, int64_t dim = 0);
std::vector<Value> chunk(const Value& x, int64_t chunks, int64_t dim = 0);
std::vector<Value> split_with_sizes(const Value& x, const Shape& sizes, int64_t dim = 0);

}  // namespace detfuse
