// ONNX Runtime's interface, and the translation of our types and errors into its own.
#pragma once

#include <core/session/onnxruntime_cxx_api.h>

#include <optional>

#include "on_demand/engines.h"

namespace pn::provider {

inline constexpr const char* kProviderName = "PacenoteExecutionProvider";

inline std::optional<pacenote::DataType> data_type(ONNXTensorElementDataType type) {
  using enum pacenote::DataType;
  // clang-format off
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return BF16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return F64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return I8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: return I16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return I32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return I64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return U8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: return U16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32: return U32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64: return U64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return Bool;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN: return F8E4M3;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2: return F8E5M2;
    default: return std::nullopt;
  }
  // clang-format on
}

/// No exception may reach ONNX Runtime. After ORT_EP_FAIL, its Python session carries on with the other providers.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const on_demand::CannotBuild& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  } catch (const pacenote::Error& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

}  // namespace pn::provider
