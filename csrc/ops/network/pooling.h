#pragma once

#include "csrc/ops/tensor/reductions.h"

/// Pooling over the last `axes` axes of [N, C, ...] or [C, ...], as in torch.nn.functional. Those
/// axes must not be empty. Each setting has an entry for each of them, or one for all.
namespace detfuse {

struct PoolOptions {
  Shape kernel_size;
  /// By default, the kernel's size.
  Shape stride{};
  /// At most half of the kernel.
  Shape padding{0};
  Shape dilation{1};
  /// Keeps a last window that reaches past the padding, if it starts before that.
  bool ceil_mode = false;
};

/// An index is a row-major position in the pooled axes: that of the first maximum, or of the last
/// NaN. The gradient goes to that element.
ValuesAndIndices max_pool(const Value& x, int64_t axes, const PoolOptions& options);
Value avg_pool(const Value& x, int64_t axes, const PoolOptions& options,
               bool count_include_pad = true, const std::optional<Value>& divisor_override = {});

/// An absent entry keeps the input's size.
using OutputSize = std::vector<std::optional<Value>>;
ValuesAndIndices adaptive_max_pool(const Value& x, int64_t axes, const OutputSize& output_size);
Value adaptive_avg_pool(const Value& x, int64_t axes, const OutputSize& output_size);
/// `adaptive_avg_pool` of the axes after the first two. Give either `size` or `scale_factor`.
Value interpolate_area(const Value& x, const Shape& size, const std::vector<Value>& scale_factor);

}  // namespace detfuse
