#pragma once

#include <dlpack/dlpack.h>

#include "runtime/device/array.h"

namespace detfuse {

/// A view of the tensor's memory, which `owner` (if any) keeps alive. `stream` is where the data
/// becomes ready. Throws DTypeError or ArgumentError for a type or a device that detfuse lacks.
Array from_dlpack(const DLTensor& tensor, std::shared_ptr<void> owner = {}, Stream stream = {});

/// Describes `array`. The result points into that very object, so it must not outlive it.
DLTensor to_dlpack(const Array& array);
DLTensor to_dlpack(Array&&) = delete;

// The same for a type and for a device.
DType dtype_from_dlpack(DLDataType given);
Device device_from_dlpack(DLDevice given);
DLDataType dlpack_type(DType type);
DLDevice dlpack_device(Device device);

}  // namespace detfuse
