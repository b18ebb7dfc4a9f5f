#pragma once

namespace detfuse::runtime {

/// An NVTX range in the domain "detfuse", on this thread, for as long as it lives. With no profiler
/// attached, each end is the test of a pointer.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace detfuse::runtime
