#pragma once

#include "csrc/core/value.h"

/// No `dims` means all axes. Half types accumulate in float32. Results do not depend on the number
/// of threads.
namespace detfuse {

/// Integers and bools give int64. With a `dtype`, the input is cast to it first.
Value sum(const Value& x, const Dims& dims = {}, bool keepdim = false,
          std::optional<DType> dtype = {});
/// For floats. NaN over no elements.
Value mean(const Value& x, const Dims& dims = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
Value any(const Value& x, const Dims& dims = {}, bool keepdim = false);
Value all(const Value& x, const Dims& dims = {}, bool keepdim = false);

// In all of these, NaN wins, the first index wins a tie, and an empty axis is a ShapeError.
Value amax(const Value& x, const Dims& dims = {}, bool keepdim = false);
Value amin(const Value& x, const Dims& dims = {}, bool keepdim = false);
/// Without a `dim`, the index is into the flattened input.
Value argmax(const Value& x, std::optional<int64_t> dim = {}, bool keepdim = false);
Value argmin(const Value& x, std::optional<int64_t> dim = {}, bool keepdim = false);

struct ValuesAndIndices {
  Value values;
  Value indices;
};
ValuesAndIndices max(const Value& x, int64_t dim, bool keepdim = false);
ValuesAndIndices min(const Value& x, int64_t dim, bool keepdim = false);

/// Running sums along `dim`, with the types of `sum`.
Value cumsum(const Value& x, int64_t dim, std::optional<DType> dtype = {});

Value softmax(const Value& x, int64_t dim);
Value log_softmax(const Value& x, int64_t dim);
/// log(sum(exp(x))), which does not overflow. Integers and bools give float32.
Value logsumexp(const Value& x, const Dims& dims, bool keepdim = false);

}  // namespace detfuse
