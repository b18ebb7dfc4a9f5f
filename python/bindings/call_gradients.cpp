// What a `Call` does for `detfuse.torch._autograd`.

#include <algorithm>

#include "ir/support/error.h"
#include "python/bindings/call.h"
#include "runtime/compile/signature.h"
#include "runtime/memory.h"

namespace detfuse::python {
namespace {

/// Where every array lies whose elements no kernel reads, on any device.
alignas(Allocator::kAlignment) int64_t unread_element = 0;

Array stand_in(const Kept::Sizes& sizes, Device device, Stream stream) {
  return {&unread_element,
          sizes.dtype,
          {sizes.shape.begin(), sizes.shape.end()},
          std::vector<int64_t>(sizes.shape.size()),
          device,
          nullptr,
          stream};
}

}  // namespace

bool Call::needs_gradient() const { return std::ranges::any_of(arrays_, &Given::is_followed); }

nb::tuple Call::followed() const {
  if (!gives_tensors()) {
    throw GradientError(
        "a captured tensor requires grad, which the results cannot carry since no argument is a "
        "torch.Tensor: pass tensors, or call under torch.no_grad()");
  }
  llvm::SmallVector<std::pair<size_t, nb::handle>, 16> found;
  const std::span<const Argument> all = arguments();
  for (size_t position = 0, next = 0; position < all.size(); ++position) {
    if (std::holds_alternative<Array>(all[position]) && arrays_[next].is_followed) {
      found.emplace_back(position, arrays_[next].object);
    }
    next += runtime::arrays_of(all[position]).size();
  }
  return nb::make_tuple(
      tuple_of(found.size(), [&](size_t i) { return nb::int_(found[i].first); }),
      tuple_of(found.size(), [&](size_t i) { return nb::borrow(found[i].second); }));
}

std::optional<int> Call::device_if_mixed() const {
  if (std::ranges::none_of(arrays_, &Given::is_foreign)) return std::nullopt;
  return number_of(options_.device.value_or(device_.value_or(Device())));
}

nb::tuple Call::keep(const Backward* backward) const {
  const std::span<const Argument> all = arguments();
  Kept kept;
  kept.parameters.reserve(all.size());
  nb::list saved;
  const Given* next = arrays_.data();
  for (size_t position = 0; position < all.size(); ++position) {
    const auto item = [&](const Array& array) -> Kept::Item {
      const nb::handle object = next++->object;
      if (!object || (backward != nullptr && !backward->reads.at(position))) {
        return Kept::Sizes{array.dtype(), {array.shape().begin(), array.shape().end()}};
      }
      saved.append(object);
      return std::nullopt;
    };
    const Argument& argument = all[position];
    if (const auto* array = std::get_if<Array>(&argument)) {
      kept.parameters.emplace_back(item(*array));
    } else if (const auto* list = std::get_if<std::vector<Array>>(&argument)) {
      std::vector<Kept::Item> items;
      for (const Array& member : *list) items.push_back(item(member));
      kept.parameters.emplace_back(std::move(items));
    } else if (const auto* integer = std::get_if<int64_t>(&argument)) {
      kept.parameters.emplace_back(*integer);
    } else {
      kept.parameters.emplace_back(std::get<double>(argument));
    }
  }
  return nb::make_tuple(std::move(kept), saved);
}

Call::Call(const Backward& backward, const Kept& kept, const nb::tuple& saved,
           const nb::list& grads) {
  // The gradients come last, but say where the call runs.
  llvm::SmallVector<Array, 2> gradients;
  for (const nb::handle grad : grads) gradients.push_back(take(grad, Kind::Torch));
  if (gradients.empty()) internal_error("a backward pass has no gradient");
  const Device device = gradients.front().device();
  device_ = device;

  leaves_.reserve(kept.parameters.size() + gradients.size());
  size_t next = 0;
  const auto restore = [&](const Kept::Item& item) {
    if (!item) return take_argument(nb::object(saved[next++]), Kind::Torch);
    if (backward.reads.at(leaves_.size()))
      internal_error("a backward pass reads what was not kept");
    arrays_.emplace_back();
    return stand_in(*item, device, options_.stream);
  };
  for (const auto& parameter : kept.parameters) {
    if (const auto* item = std::get_if<Kept::Item>(&parameter)) {
      leaves_.emplace_back(restore(*item));
    } else if (const auto* items = std::get_if<std::vector<Kept::Item>>(&parameter)) {
      std::vector<Array> list;
      for (const Kept::Item& member : *items) list.push_back(restore(member));
      leaves_.emplace_back(std::move(list));
    } else if (const auto* integer = std::get_if<int64_t>(&parameter)) {
      leaves_.emplace_back(*integer);
    } else {
      leaves_.emplace_back(std::get<double>(parameter));
    }
  }
  for (const nb::handle grad : grads) remember(grad, Kind::Torch);
  for (Array& gradient : gradients) leaves_.emplace_back(std::move(gradient));
  leaf_count_ = leaves_.size();
  array_count_ = arrays_.size();
}

}  // namespace detfuse::python
