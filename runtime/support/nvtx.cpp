#include "runtime/support/nvtx.h"

#include <nvtx3/nvToolsExt.h>

namespace detfuse::runtime {
namespace {

// NVTX looks for a profiler at its first use, and other threads spin meanwhile. That is at load, so
// no child of a fork finds it half done.
auto* const kDomain = nvtxDomainCreateA("detfuse");

}  // namespace

NvtxRange::NvtxRange(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(kDomain, &attributes);
}

NvtxRange::~NvtxRange() { nvtxDomainRangePop(kDomain); }

}  // namespace detfuse::runtime
