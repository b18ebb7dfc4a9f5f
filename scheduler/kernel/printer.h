#pragma once

#include <string>

#include "scheduler/fusion/group.h"
#include "scheduler/kernel/kernel.h"

/// What the scheduler has decided, as text for people.
namespace detfuse::scheduler {

std::string to_string(llvm::ArrayRef<Group> groups);
std::string to_string(const Kernel& kernel);

}  // namespace detfuse::scheduler
