// NumPy's .npy and .npz files.
#pragma once

#include "base/files.h"
#include "graph/tensor.h"

namespace pn::accuracy {

struct NamedArray {
  std::string name;  // Empty in an .npy file.
  Tensor values;
};

/// Maps the file where it can, so that a large stack of samples takes no memory. Errors name the file.
std::vector<NamedArray> read_arrays(const fs::path& path);

}  // namespace pn::accuracy
