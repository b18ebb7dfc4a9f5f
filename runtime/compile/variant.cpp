#include "runtime/compile/variant.h"

namespace detfuse::runtime {
namespace {

using scheduler::Layout;

bool has_order(const Array& array, const Layout& layout) {
  int64_t expected = 1;
  for (const size_t axis : llvm::reverse(layout.order)) {
    if (array.shape()[axis] != 1 && array.strides()[axis] != expected) return array.numel() == 0;
    expected *= array.shape()[axis];
  }
  return true;
}

/// The order that the array's strides suggest. Axes of size 1 could go anywhere, so they go first.
Layout sorted_order(const Array& array) {
  Layout layout = Layout::row_major(array.rank());
  const auto stride = [&](size_t axis) {
    return array.shape()[axis] == 1 ? INT64_MAX : array.strides()[axis];
  };
  llvm::stable_sort(layout.order, [&](size_t a, size_t b) { return stride(a) > stride(b); });
  layout.unit_axis = layout.order.back();
  return layout;
}

bool has_unit_stride(const Array& array, size_t axis) {
  return array.strides()[axis] == 1 || array.shape()[axis] == 1 || array.numel() == 0;
}

Layout layout_of(std::span<const Array> arrays) {
  const auto suits_all = [&](const Layout& layout) {
    return llvm::all_of(arrays, [&](const Array& array) { return has_order(array, layout); });
  };
  if (Layout layout = Layout::row_major(arrays[0].rank()); suits_all(layout)) return layout;
  const Array& largest =
      *std::max_element(arrays.begin(), arrays.end(),
                        [](const Array& a, const Array& b) { return a.numel() < b.numel(); });
  if (Layout layout = sorted_order(largest); suits_all(layout)) return layout;

  Layout strided;
  for (size_t axis = 0; axis < largest.rank(); ++axis) {
    const auto is_unit = [axis](const Array& array) { return has_unit_stride(array, axis); };
    if (largest.shape()[axis] > 1 && llvm::all_of(arrays, is_unit))
      strided.unit_axis = static_cast<int>(axis);
  }
  return strided;
}

}  // namespace

Variant::Variant(Arguments arguments, llvm::ArrayRef<scheduler::LikelySize> likely,
                 bool fixes_channels) {
  const auto fix = [&](size_t parameter, size_t axis, int64_t size) {
    constants.push_back(
        {{static_cast<int>(parameter), ir::SymbolRef::Field::Size, static_cast<int>(axis)}, size});
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::span<const Array> arrays = arrays_of(arguments[i]);
    layouts.push_back(arrays.empty() ? Layout() : layout_of(arrays));
    const Array* array = std::get_if<Array>(&arguments[i]);
    if (array == nullptr || !fixes_channels) continue;
    const int axis =
        scheduler::short_channel_axis(array->dtype(), {array->shape().data(), array->rank()});
    if (axis >= 0) fix(i, axis, array->shape()[axis]);
  }
  for (const auto [parameter, axis, size, is_record] : likely) {
    const Array& array = std::get<Array>(arguments[parameter]);
    if (array.shape()[axis] == size && (is_record || fixes_channels)) fix(parameter, axis, size);
  }
}

bool Variant::admits(Arguments arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Layout& layout = layouts[i];
    for (const Array& array : arrays_of(arguments[i])) {
      if (!has_order(array, layout) ||
          (layout.unit_axis >= 0 && !has_unit_stride(array, layout.unit_axis)))
        return false;
    }
  }
  return llvm::all_of(constants, [&](const auto& constant) {
    return std::get<Array>(arguments[constant.first.parameter]).shape()[constant.first.axis] ==
           constant.second;
  });
}

}  // namespace detfuse::runtime
