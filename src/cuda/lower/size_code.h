// Sizes in generated code. An open one is written as a placeholder, and gets its place among the kernel's words once
// the kernel is whole. Sources so name no symbol, and layers that differ only in their sizes share machine code.
#pragma once

#include <map>

#include "cuda/runtime/program.h"

namespace pn::cuda {

/// An `int` expression.
std::string code_of(const Size& size);
/// What quot() and rest() take as their second argument.
std::string divisor_code(const Size& size);
/// The type Extent of kernels/sizes.cuh.
std::string extent_type(const Size& size);

/// The sizes that one kernel reads.
class KernelSizes {
 public:
  /// Replaces each placeholder in `code` by a read of Spec::sizes.
  [[nodiscard]] std::string resolve(std::string_view code);

  [[nodiscard]] const std::vector<SizeWord>& words() const { return words_; }
  /// Each once, by index.
  [[nodiscard]] std::vector<Symbol> symbols() const;
  /// Gives the members `sizes` and measure_sizes(), and leaves in words() what the host is to put in Spec::size_table.
  /// `measured` has code that reads each symbol that the run itself measures, by index.
  [[nodiscard]] std::string finish(const std::map<int32_t, std::string>& measured);

 private:
  std::string read(const Size& size, SizeWord::Form form);

  std::vector<SizeWord> words_;
};

}  // namespace pn::cuda
