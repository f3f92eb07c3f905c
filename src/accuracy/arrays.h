// NumPy's .npy and .npz files.
#pragma once

#include "base/files.h"
#include "graph/tensor.h"

namespace pn::accuracy {

struct NamedArray {
  std::string name;  // Empty in an .npy file.
  Tensor values;
};

/// Maps the file where it can, so that a large stack of samples takes no memory. Arrays of text or objects in an .npz
/// file are left out. Errors name the file.
std::vector<NamedArray> read_arrays(const fs::path& path);

/// `values` in the type of `port`. Throws Error, naming `source`, if one would wrap round or overflow.
Tensor converted_exactly(const Tensor& values, const Port& port, std::string_view source);

}  // namespace pn::accuracy
