#pragma once

#include <filesystem>

namespace pn {

/// Whether an NVIDIA GPU is on the PCI bus, which can be told without a driver.
bool has_nvidia_gpu(const std::filesystem::path& devices = "/sys/bus/pci/devices");

/// Whether CUDA_VISIBLE_DEVICES says to use none.
bool gpus_are_hidden();

}  // namespace pn
