#pragma once

#include "scheduler/common/backend.h"

/// The first half of a Sort's schedule, which both back ends share. It turns the keys into integers
/// of the same order, packs those into as few words as their ranges allow, and stores the words.
/// Each back end then sorts by them.
///
///     before:  order = argsort(label[i] in [0, 80), score[i])
///     after:   keys[i] = label[i] << 32 | bits_in_order(score[i]);  order = argsort(keys)
namespace detfuse::scheduler {

/// An integer in [least, least + 2^bits).
struct KeyWord {
  ir::Expr value;
  int64_t least = 0;
  int bits = 0;
  const ir::Tensor* stored = nullptr;
};

struct StoredKeys {
  /// The most significant comes first.
  std::vector<KeyWord> words;
  /// They store the words.
  std::vector<Kernel> kernels;
  /// The Sort's group, without the stages that those kernels have computed.
  Group sorting;
};

StoredKeys store_keys(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler
