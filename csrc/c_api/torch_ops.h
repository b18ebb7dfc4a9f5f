#pragma once

#include "csrc/c_api/c_api.h"

/// What hosts/libtorch/ needs beyond the public C interface. It is not installed, since that
/// library is always built with this one.

extern "C" {

/// One argument of an op of csrc/table/.
struct DetfuseOperand {
  enum Form : int32_t {
    None,
    /// `count` is 0 or 1.
    Bool,
    /// `count` bytes of `text`.
    Text,
    /// A parameter of `kind`.
    One,
    /// A list of `count` of them.
    Many,
  };
  const char* name;
  Form form;
  /// DETFUSE_TENSOR, DETFUSE_INTEGER or DETFUSE_REAL.
  int32_t kind;
  size_t count;
  const char* text;
};

/// A function that applies the table's `op`, and gives the first `result_count` of its results.
DetfuseStatus detfuse_load_op(const char* op, const DetfuseOperand* operands, size_t operand_count,
                              size_t result_count, DetfuseFunction** function);

/// The backward pass of a record, from some `outputs` to some `parameters`, both given by position.
/// It takes the record's arguments, with the outputs' gradients as further tensors.
DetfuseStatus detfuse_load_backward(const DetfuseFunction* forward, const int64_t* outputs,
                                    size_t output_count, const int64_t* parameters,
                                    size_t parameter_count, DetfuseFunction** function);

/// True for the first caller in the process, which is then to define the ops. PyTorch logs an error
/// for a second definition, and its stable interface cannot ask whether there is one.
bool detfuse_claim_torch_ops();
}
