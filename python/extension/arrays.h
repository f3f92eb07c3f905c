// Between Python's arrays and the library's tensors.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "pacenote/tensor.h"

namespace pacenote::python {

namespace nb = nanobind;

/// Anything with the buffer protocol or DLPack, on any device.
using Array = nb::ndarray<nb::ro, nb::c_contig>;

/// Copies it only if it is not contiguous. `name` is for messages, here and below.
Array array_from(nb::handle object, std::string_view name);
DataType type_of(const Array& array, std::string_view name);
Shape shape_of(const Array& array);
bool is_on_host(const Array& array);
/// Borrows the elements of an array in host memory.
Tensor borrow(const Array& array, std::string_view name);
Tensors borrow_all(const nb::dict& arrays, std::vector<Array>& keep_alive);
/// Each as its name, type and shape.
nb::list describe(const std::vector<TensorInfo>& infos);
/// Shares the elements.
nb::object to_numpy(const Tensor& tensor);

void bind_engine(nb::module_& module);
void bind_session(nb::module_& module);
void bind_building(nb::module_& module);
void bind_detector(nb::module_& module);
void bind_hosting(nb::module_& module);

}  // namespace pacenote::python
