#pragma once

#include "csrc/saved/function.h"

/// What a file means. Its description is JSON, which python/detfuse/_calls/saving.py writes:
///
///     examples   for each of the record's parameters: a number, an array as [type, shape,
///                strides], or {"list": [array, ...]}. The captured arrays come last
///     results    the name of each
///     python     how Python nests the arguments and results, which C++ does not read
namespace detfuse::saved {

/// The function that a file of these parts would load as. `captured` may have any strides, and be
/// on any device.
Function function_of(std::string_view record, std::string_view description,
                     std::span<const Array> captured);

}  // namespace detfuse::saved
