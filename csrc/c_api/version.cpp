#include "csrc/c_api/c_api.h"

int32_t detfuse_abi_version() { return DETFUSE_ABI_VERSION; }

const char* detfuse_version() { return DETFUSE_VERSION; }
