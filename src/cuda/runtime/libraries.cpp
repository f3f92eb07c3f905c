// The numbers here are the libraries' own enumerators. Spelling them out lets Pacenote build without their headers.
#include "cuda/runtime/libraries.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

namespace pn::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr size_t kWorkspaceSize = LibraryCall::kWorkspaceBytes;

using Descriptor = std::shared_ptr<void>;

class SharedLibrary {
 public:
  explicit SharedLibrary(std::initializer_list<const char*> files) {
    for (const char* file : files) {
      for (const std::string folder : {"", "/usr/local/cuda/lib64/"}) {
        if (library_ == nullptr) library_ = dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
      }
    }
    if (library_ == nullptr) {
      fail("This engine calls {}, which was not found. Install it, or build the engine with -cuda:libraries=off.",
           *files.begin());
    }
  }

  template <class... Arguments>
  void operator()(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (const int status = function != nullptr ? function(arguments...) : -1; status != 0) {
      fail("{} failed with status {}. Build the engine with -cuda:libraries=off.", name, status);
    }
  }

  template <class... Arguments>
  Descriptor make(const char* create, const char* destroy, Arguments... arguments) const {
    void* made = nullptr;
    (*this)(create, &made, arguments...);
    return {made, reinterpret_cast<int (*)(void*)>(dlsym(library_, destroy))};
  }

  /// One for each context, kept for the life of the process. Use it under `mutex`.
  void* handle(const char* create, CUcontext context) {
    void*& known = handles_[context];
    if (known == nullptr) (*this)(create, &known);
    return known;
  }

  std::mutex mutex;

 private:
  void* library_ = nullptr;
  std::map<CUcontext, void*> handles_;
};

/// cuBLAS is column-major, so it computes the transposed result, weights first.
BoundCall bind_cublas(const LibraryCall& call, const CallOperands& operands, CUcontext context) {
  enum : int { kFloat = 0, kHalf = 2, kBfloat = 14, kComputeFloat = 68, kComputeTf32 = 77 };
  enum : int { kTransposeFirst = 3, kEpilogue = 7, kBiasPointer = 8, kWithRelu = 2, kWithBias = 4 };
  enum : int { kMostWorkspace = 1, kFirstAlignment = 5 };
  struct Proposal {
    std::array<uint64_t, 8> algorithm;
    std::array<uint64_t, 4> details;
  };
  static SharedLibrary cublas({"libcublasLt.so.13", "libcublasLt.so.12"});
  const std::scoped_lock lock(cublas.mutex);
  void* handle = cublas.handle("cublasLtCreate", context);

  const Descriptor product = cublas.make("cublasLtMatmulDescCreate", "cublasLtMatmulDescDestroy",
                                         call.type == DType::F32 ? kComputeTf32 : kComputeFloat, kFloat);
  const auto set = [&](int attribute, auto value) {
    cublas("cublasLtMatmulDescSetAttribute", product.get(), attribute, &value, sizeof value);
  };
  set(kTransposeFirst, 1);
  set(kEpilogue, kWithBias | (call.has_relu ? kWithRelu : 0));
  set(kBiasPointer, operands[2]);
  const auto matrix = [&](int64_t rows, int64_t columns, int64_t stride) {
    return cublas.make("cublasLtMatrixLayoutCreate", "cublasLtMatrixLayoutDestroy",
                       call.type == DType::F32   ? kFloat
                       : call.type == DType::F16 ? kHalf
                                                 : kBfloat,
                       rows, columns, stride);
  };
  const int64_t channels = call.weights[0];
  const int64_t depth = call.weights[1];
  const int64_t rows = call.result[0] * call.result[2] * call.result[3];
  const std::array matrices{matrix(depth, channels, depth), matrix(depth, rows, call.row_strides[0]),
                            matrix(channels, rows, call.row_strides[1]), matrix(channels, rows, call.row_strides[2])};

  const Descriptor limits = cublas.make("cublasLtMatmulPreferenceCreate", "cublasLtMatmulPreferenceDestroy");
  cublas("cublasLtMatmulPreferenceSetAttribute", limits.get(), kMostWorkspace, &kWorkspaceSize, sizeof kWorkspaceSize);
  for (int operand = 0; operand < 4; ++operand) {
    const uint32_t bytes = 16;
    cublas("cublasLtMatmulPreferenceSetAttribute", limits.get(), kFirstAlignment + operand, &bytes, sizeof bytes);
  }
  std::array<Proposal, 8> proposals{};
  int count = 0;
  cublas("cublasLtMatmulAlgoGetHeuristic", handle, product.get(), matrices[0].get(), matrices[1].get(),
         matrices[2].get(), matrices[3].get(), limits.get(), static_cast<int>(proposals.size()), proposals.data(),
         &count);
  if (count == 0) fail("cuBLASLt has no algorithm for a layer. Build the engine with -cuda:libraries=off.");

  return [=, chosen = proposals[std::min(call.choice, count - 1)], adds = call.has_addend](CUstream stream) {
    const auto [input, weights, bias, addend, result, workspace] = operands;
    cublas("cublasLtMatmul", handle, product.get(), &kOne, weights, matrices[0].get(), input, matrices[1].get(),
           adds ? &kOne : &kZero, addend, matrices[2].get(), result, matrices[3].get(), &chosen.algorithm, workspace,
           kWorkspaceSize, stream);
  };
}

BoundCall bind_cudnn(const LibraryCall& call, const CallOperands& operands, CUcontext context) {
  enum : int { kFloat = 0, kHalf = 2, kBfloat = 9, kChannelsLast = 1, kCrossCorrelation = 1, kTensorCores = 1 };
  enum : int { kRelu = 1, kIdentity = 5, kPropagateNan = 1, kImplicitGemm = 1 };
  static SharedLibrary cudnn({"libcudnn.so.9"});
  const std::scoped_lock lock(cudnn.mutex);
  void* handle = cudnn.handle("cudnnCreate", context);

  const int type = call.type == DType::F32 ? kFloat : call.type == DType::F16 ? kHalf : kBfloat;
  const auto tensor = [&](const Shape& shape) {
    Descriptor made = cudnn.make("cudnnCreateTensorDescriptor", "cudnnDestroyTensorDescriptor");
    cudnn("cudnnSetTensor4dDescriptor", made.get(), kChannelsLast, type, int(shape[0]), int(shape[1]), int(shape[2]),
          int(shape[3]));
    return made;
  };
  const Descriptor from = tensor(call.input);
  const Descriptor to = tensor(call.result);
  const Descriptor per_channel = tensor({1, call.result[1], 1, 1});
  const Descriptor filter = cudnn.make("cudnnCreateFilterDescriptor", "cudnnDestroyFilterDescriptor");
  cudnn("cudnnSetFilter4dDescriptor", filter.get(), type, kChannelsLast, int(call.weights[0]), int(call.weights[1]),
        int(call.weights[2]), int(call.weights[3]));
  const op::Window& window = call.window;
  const Descriptor convolution = cudnn.make("cudnnCreateConvolutionDescriptor", "cudnnDestroyConvolutionDescriptor");
  cudnn("cudnnSetConvolution2dDescriptor", convolution.get(), int(window.pad_before[0]), int(window.pad_before[1]),
        int(window.strides[0]), int(window.strides[1]), int(window.dilations[0]), int(window.dilations[1]),
        kCrossCorrelation, kFloat);
  cudnn("cudnnSetConvolutionMathType", convolution.get(), kTensorCores);
  const Descriptor activation = cudnn.make("cudnnCreateActivationDescriptor", "cudnnDestroyActivationDescriptor");
  cudnn("cudnnSetActivationDescriptor", activation.get(), call.has_relu ? kRelu : kIdentity, kPropagateNan, 0.0);

  return [=, adds = call.has_addend](CUstream stream) {
    const auto [input, weights, bias, addend, result, workspace] = operands;
    const std::scoped_lock in_use(cudnn.mutex);
    cudnn("cudnnSetStream", handle, stream);
    cudnn("cudnnConvolutionBiasActivationForward", handle, &kOne, from.get(), input, filter.get(), weights,
          convolution.get(), kImplicitGemm, workspace, kWorkspaceSize, adds ? &kOne : &kZero, to.get(), addend,
          per_channel.get(), bias, activation.get(), to.get(), result);
  };
}

}  // namespace

BoundCall bind_call(const LibraryCall& call, const CallOperands& operands, CUcontext context) {
  return (call.library == LibraryCall::Library::Cudnn ? bind_cudnn : bind_cublas)(call, operands, context);
}

}  // namespace pn::cuda
