#pragma once

#include <detfuse/c_api.h>

#include <vector>

namespace detfuse::hosts {

/// Owns what `detfuse_call` gives.
struct Results {
  explicit Results(size_t count) : tensors(count) {}
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;
  ~Results() {
    for (DLManagedTensor* tensor : tensors) {
      if (tensor != nullptr) tensor->deleter(tensor);
    }
  }
  std::vector<DLManagedTensor*> tensors;
};

}  // namespace detfuse::hosts
