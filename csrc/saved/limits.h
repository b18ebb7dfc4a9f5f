#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "ir/support/error.h"

/// What a record or a file may ask of its reader, and the errors for one that is unfit.
namespace detfuse::saved {

inline constexpr size_t kMaxFileBytes = size_t{2} << 30;
/// Of a record's JSON, once it is inflated.
inline constexpr size_t kMaxRecordBytes = 64 << 20;
/// Of the JSON that describes a file's arguments and results.
inline constexpr size_t kMaxDescriptionBytes = 4 << 20;
/// Of the kernels that were compiled ahead, once they are inflated.
inline constexpr size_t kMaxKernelBytes = 1 << 30;
/// Of any string, such as a requirement's message.
inline constexpr size_t kMaxTextBytes = 64 << 10;
/// Of a function's name, a parameter's, or text that an op takes. Many messages repeat these.
inline constexpr size_t kMaxNameBytes = 1024;
/// Numbers, strings, lists and objects in one piece of JSON. A step has about 12.
inline constexpr size_t kMaxItems = 4'000'000;
/// Of lists and objects. The body of a loop takes 6 levels.
inline constexpr size_t kMaxNesting = 256;
inline constexpr size_t kMaxSteps = 250'000;
/// Of parameters, captured arrays included, and likewise of results.
inline constexpr size_t kMaxParameters = 16'384;
/// For one replay, in the units of ir/support/work_limit.h.
inline constexpr int64_t kMaxWork = 4'000'000;
/// A function keeps so many, besides that for its examples.
inline constexpr size_t kMaxPipelines = 64;

[[noreturn]] void damaged(std::string_view why);

std::string past_limit(size_t most, std::string_view what);
inline void require_at_most(size_t count, size_t most, std::string_view what) {
  if (count > most) throw ArgumentError(past_limit(most, what));
}

/// The start of a file's own text, in quotes and with no control characters, for a message.
std::string excerpt(std::string_view text);

}  // namespace detfuse::saved
