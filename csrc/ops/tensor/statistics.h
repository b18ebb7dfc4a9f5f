#pragma once

#include "csrc/core/value.h"

/// Reductions that are composed of those in csrc/ops/tensor/reductions.h, and follow their rules.
namespace detfuse {

/// With the types of `sum`. Elements are multiplied in order.
Value prod(const Value& x, std::optional<int64_t> dim = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
Value count_nonzero(const Value& x, const Dims& dims = {});

struct Extremes {
  Value min;
  Value max;
};
Extremes aminmax(const Value& x, std::optional<int64_t> dim = {}, bool keepdim = false);

// The rest take floats. Where a root is 0, so is its gradient.

struct VarianceAndMean {
  Value variance;
  Value mean;
};
/// The squares are divided by their number less `correction`. Equal elements give exactly 0.
VarianceAndMean var_mean(const Value& x, const Dims& dims = {}, const Value& correction = 1,
                         bool keepdim = false);
Value variance(const Value& x, const Dims& dims = {}, const Value& correction = 1,
               bool keepdim = false);
Value standard_deviation(const Value& x, const Dims& dims = {}, const Value& correction = 1,
                         bool keepdim = false);

/// An `order` of 0 counts the elements that are not 0. An infinite one needs elements.
Value vector_norm(const Value& x, const Value& order = 2, const Dims& dims = {},
                  bool keepdim = false, std::optional<DType> dtype = {});
/// [..., N, D] and [..., M, D] give the `p`-norms of their differences, [..., N, M].
Value cdist(const Value& a, const Value& b, const Value& p = 2);

}  // namespace detfuse
