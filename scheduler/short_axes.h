#pragma once

#include "ir/core/program.h"

namespace detfuse::scheduler {

/// An input whose last axis the program only reads as the first few fields of a record, as tensor
/// code reads boxes. A call whose records have just those fields gains from kernels that know it.
struct Record {
  int parameter = 0;
  int64_t fields = 0;
};

std::vector<Record> find_records(const ir::Program& program);

}  // namespace detfuse::scheduler
