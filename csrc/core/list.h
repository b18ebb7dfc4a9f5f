#pragma once

#include <initializer_list>

#include "csrc/core/value.h"

namespace detfuse {

/// One or more tensors of one rank and type, whose sizes may differ, and among which a kernel can
/// pick at run time. It is either a list argument (`Graph::input_list`), whose length may change
/// from call to call, or a fixed list of tensors.
///
/// An item of a list argument is not a tensor of the graph, since the host has no symbols for its
/// sizes. To treat the items one by one, declare each as an input.
class List {
 public:
  /// The op that takes the list checks its items, and promotes them to one type.
  List(std::vector<Value> items);  // NOLINT(google-explicit-constructor)
  List(std::initializer_list<Value> items) : List(std::vector<Value>(items)) {}

  Graph graph() const;
  DType dtype() const;
  int64_t item_rank() const;
  Value length() const;
  /// The size of axis `dim` of item number `item`, which may depend on loop indices and on data.
  Value size(const Value& item, int64_t dim) const;
  /// The items of a fixed list; none for a list argument.
  const std::vector<Value>& items() const { return items_; }

 private:
  friend class detail::Builder;
  List(std::shared_ptr<detail::Trace> trace, const ir::Tensor* tensor)
      : trace_(std::move(trace)), tensor_(tensor) {}

  std::shared_ptr<detail::Trace> trace_;
  const ir::Tensor* tensor_ = nullptr;
  std::vector<Value> items_;
};

}  // namespace detfuse
