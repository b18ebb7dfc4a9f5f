#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// The losses of torch.nn.functional, for floats. `reduction` is "none", "sum" or "mean". Half
/// types are computed in float32 and rounded once.
namespace detfuse {

/// int64 [...] gives int64 [..., num_classes]. A class out of range fails the call with
/// BoundsError. With -1, the number of classes comes from data: it is one more than the highest.
Value one_hot(const Value& classes, const Value& num_classes = -1);

/// `x` is [C] or [N, C, ...], and `target` holds a class for each position but along C. A class
/// that is neither in range nor `ignore_index` fails the call with BoundsError. `weight` is [C].
/// The mean divides by the targets' weights.
Value nll_loss(const Value& x, const Value& target, const std::optional<Value>& weight = {},
               const Value& ignore_index = -100, std::string_view reduction = "mean");
/// `nll_loss` of `log_softmax`. `target` may also hold probabilities, in the shape of `logits`.
Value cross_entropy(const Value& logits, const Value& target,
                    const std::optional<Value>& weight = {}, const Value& ignore_index = -100,
                    std::string_view reduction = "mean", const Value& label_smoothing = 0.0);

/// `x` and `target` have one shape, to which weights broadcast. An element of either that is not
/// between 0 and 1 fails the call with BoundsError.
Value binary_cross_entropy(const Value& x, const Value& target,
                           const std::optional<Value>& weight = {},
                           std::string_view reduction = "mean");
Value binary_cross_entropy_with_logits(const Value& logits, const Value& target,
                                       const std::optional<Value>& weight = {},
                                       std::string_view reduction = "mean",
                                       const std::optional<Value>& pos_weight = {});

// In these, `x` and `target` broadcast, and `weight` has the type and the shape of `x`.

/// In these two, a weighted mean divides by the sum of the weights.
Value l1_loss(const Value& x, const Value& target, std::string_view reduction = "mean",
              const std::optional<Value>& weight = {});
Value mse_loss(const Value& x, const Value& target, std::string_view reduction = "mean",
               const std::optional<Value>& weight = {});
Value smooth_l1_loss(const Value& x, const Value& target, std::string_view reduction = "mean",
                     const Value& beta = 1.0);
Value huber_loss(const Value& x, const Value& target, std::string_view reduction = "mean",
                 const Value& delta = 1.0, const std::optional<Value>& weight = {});
/// `reduction` may also be "batchmean": the sum, divided by the size of the first axis.
Value kl_div(const Value& x, const Value& target, std::string_view reduction = "mean",
             bool log_target = false);

}  // namespace detfuse
