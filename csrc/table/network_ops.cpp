#include "csrc/ops/network/activations.h"
#include "csrc/ops/network/losses.h"
#include "csrc/ops/network/normalization.h"
#include "csrc/ops/network/pooling.h"
#include "csrc/ops/network/products.h"
#include "csrc/ops/network/resample.h"
#include "csrc/ops/tensor/rearranging.h"
#include "csrc/table/entries.h"

namespace detfuse::table {
namespace {

Value resize(const Value& x, const Shape& size, const std::vector<Value>& scale_factor,
             const std::string& mode, bool align_corners, bool recompute, bool antialias) {
  if (mode != "area") {
    return interpolate(x, {size, scale_factor, mode, align_corners, recompute, antialias});
  }
  if (align_corners || antialias) {
    throw ArgumentError("interpolate: align_corners and antialias do not apply to mode \"area\"");
  }
  return interpolate_area(x, size, scale_factor);
}

ValuesAndIndices pool_maxima(const Value& x, int64_t axes, const Shape& kernel_size,
                             const Shape& stride, const Shape& padding, const Shape& dilation,
                             bool ceil_mode) {
  return max_pool(x, axes, {kernel_size, stride, padding, dilation, ceil_mode});
}

Value pool_means(const Value& x, int64_t axes, const Shape& kernel_size, const Shape& stride,
                 const Shape& padding, bool ceil_mode, bool count_include_pad,
                 const std::optional<Value>& divisor_override) {
  return avg_pool(x, axes, {kernel_size, stride, padding, {1}, ceil_mode}, count_include_pad,
                  divisor_override);
}

}  // namespace

void add_network_ops(Entries& entries) {
#define OP(name) entries.add(#name, detfuse::name)
  // clang-format off
  OP(pad); OP(grid_sample); OP(affine_grid); OP(pixel_shuffle); OP(adaptive_max_pool);
  OP(adaptive_avg_pool);
  OP(linear); OP(embedding); OP(one_hot);
  OP(silu); OP(gelu); OP(softplus); OP(leaky_relu); OP(elu); OP(hardtanh); OP(relu6);
  OP(hardsigmoid); OP(hardswish); OP(mish); OP(logsigmoid);
  OP(normalize); OP(cosine_similarity); OP(layer_norm); OP(group_norm); OP(batch_norm);
  OP(nll_loss); OP(cross_entropy); OP(binary_cross_entropy); OP(binary_cross_entropy_with_logits);
  OP(l1_loss); OP(mse_loss); OP(smooth_l1_loss); OP(huber_loss); OP(kl_div);
  // clang-format on
#undef OP
  entries.add("interpolate", resize);
  entries.add("max_pool", pool_maxima);
  entries.add("avg_pool", pool_means);
}

}  // namespace detfuse::table
