#pragma once

#include "csrc/core/graph.h"

/// Tensors made from numbers and sizes. Without a `dtype`, integers give int64 and reals float32.
namespace detfuse {

Value full(const Graph& graph, const Shape& shape, const Value& value,
           std::optional<DType> dtype = {});
Value zeros(const Graph& graph, const Shape& shape, DType dtype = DType::Float32);
Value ones(const Graph& graph, const Shape& shape, DType dtype = DType::Float32);
Value full_like(const Value& x, const Value& value, std::optional<DType> dtype = {});
Value zeros_like(const Value& x, std::optional<DType> dtype = {});
Value ones_like(const Value& x, std::optional<DType> dtype = {});

Value arange(const Graph& graph, const Value& end, std::optional<DType> dtype = {});
Value arange(const Graph& graph, const Value& start, const Value& end, const Value& step = 1,
             std::optional<DType> dtype = {});
Value linspace(const Graph& graph, const Value& start, const Value& end, const Value& steps,
               DType dtype = DType::Float32);

/// `tensor` takes at most this many values, since they become code. Pass more as an input.
inline constexpr size_t kMaxTableSize = 1024;
/// A small table of numbers, scalars or 0-d tensors, in row-major order; 1-d without a `shape`.
Value tensor(const Graph& graph, const std::vector<Value>& values,
             const std::optional<std::vector<int64_t>>& shape = {},
             std::optional<DType> dtype = {});

}  // namespace detfuse
