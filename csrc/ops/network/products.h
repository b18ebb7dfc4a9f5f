#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Sums of products. Their operands have one type, which is not bool, and half types are summed in
/// float32. They fuse like any reduction, which suits a short inner axis: a large product is faster
/// in a BLAS library.
namespace detfuse {

/// A vector is a row on the left and a column on the right. Axes before the last two broadcast.
Value matmul(const Value& a, const Value& b);
// `matmul` for fixed ranks, without broadcasting.
Value mm(const Value& a, const Value& b);
Value bmm(const Value& a, const Value& b);
Value mv(const Value& matrix, const Value& vector);
Value dot(const Value& a, const Value& b);
/// x @ weight.T + bias.
Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias = {});
/// [N] and [M] give [N, M]. Types are promoted.
Value outer(const Value& a, const Value& b);
/// Along `dim`, or by default along the first axis of size 3. The other axes broadcast.
Value cross(const Value& a, const Value& b, std::optional<int64_t> dim = {});

/// PyTorch's notation, for floats and int64. Operands are contracted two at a time.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace detfuse
