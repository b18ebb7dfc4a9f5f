#pragma once

#include <llvm/ADT/SmallVector.h>

#include "runtime/compile/signature.h"
#include "runtime/device/array_size.h"

namespace detfuse::runtime {

/// Whether memory that a call writes is also other memory of that call. It writes `outputs` and the
/// first `workspace_bytes` of `workspace`. An array covers all from its first byte to its last.
inline bool writes_overlap(Arguments arguments, std::span<const Array> outputs,
                           const Array& workspace, int64_t workspace_bytes) {
  struct Span {
    uintptr_t begin;
    uintptr_t end;
    bool is_written;
  };
  llvm::SmallVector<Span, 16> spans;
  const auto add = [&](const Array& array, ByteOffsets offsets, bool is_written) {
    const auto first = reinterpret_cast<uintptr_t>(array.data());
    if (offsets.end > 0) spans.push_back({first + offsets.begin, first + offsets.end, is_written});
  };
  add(workspace, {0, workspace_bytes}, true);
  for (const Array& output : outputs) add(output, byte_offsets_of(output), true);
  for (const Argument& argument : arguments) {
    for (const Array& array : arrays_of(argument)) add(array, byte_offsets_of(array), false);
  }
  std::ranges::sort(spans, {}, &Span::begin);
  uintptr_t used_to = 0;
  uintptr_t written_to = 0;
  for (const Span& span : spans) {
    if (span.begin < (span.is_written ? used_to : written_to)) return true;
    used_to = std::max(used_to, span.end);
    if (span.is_written) written_to = span.end;
  }
  return false;
}

}  // namespace detfuse::runtime
