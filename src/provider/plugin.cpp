// The two functions that make a library an ONNX Runtime plugin, and the objects that they hand out.
#include <algorithm>
#include <set>

#include "base/log.h"
#include "provider/fused_node.h"
#include "provider/options.h"
#include "provider/partition.h"

namespace pn::provider {
namespace {

/// One for each session.
class Provider : public OrtEp {
 public:
  explicit Provider(on_demand::Recipe recipe) : OrtEp{}, recipe_(std::move(recipe)) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEp*) noexcept { return kProviderName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count, OrtNodeComputeInfo** nodes,
                 OrtNode**) noexcept {
      return status_of([&] {
        std::vector<std::unique_ptr<FusedNode>> made(count);
        for (size_t i = 0; i < count; ++i) {
          made[i] = static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]));
        }
        for (size_t i = 0; i < count; ++i) nodes[i] = made[i].release();
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, size_t count) noexcept {
      for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(nodes[i]);
    };
  }

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
    // The bodies of branches and loops are offered first. They are taken with their node, or not at all.
    if (graph.GetParentNode() != nullptr) return;
    for (const Ort::ConstValueInfo& input : graph.GetInputs()) model_inputs_.insert(input.GetName());
    const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
    for (const Nodes& group : partition(graph)) {
      const std::vector<const OrtNode*> nodes(group.begin(), group.end());
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
    }
  }

  /// What is open in the middle of a model is often only unknown, so there the first call must say.
  [[nodiscard]] bool is_described(const Ort::ConstValueInfo& input) const {
    const Ort::ConstTensorTypeAndShapeInfo tensor = input.TypeInfo().GetTensorTypeAndShapeInfo();
    return tensor.HasShape() &&
           (model_inputs_.contains(input.GetName()) || std::ranges::count(tensor.GetShape(), -1) == 0);
  }

  [[nodiscard]] std::unique_ptr<FusedNode> compile(const Ort::ConstGraph& graph, const Ort::ConstNode& fused) const {
    auto node = std::make_unique<FusedNode>(graph, fused, recipe_);
    try {
      const auto described = [&](const Ort::ConstValueInfo& input) { return is_described(input); };
      if (std::ranges::all_of(fused.GetInputs(), described)) node->engines().add_default();
    } catch (const pacenote::Error& error) {
      log::info("The engine will be built from the first call's inputs. Without them: {}", error.what());
    }
    return node;
  }

  on_demand::Recipe recipe_;
  std::set<std::string> model_inputs_;
};

/// To ONNX Runtime it is a provider for the CPU, as that is where its tensors lie. So it needs no GPU build of that.
OrtEpFactory make_factory() {
  OrtEpFactory factory{};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Pacenote"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return PACENOTE_VERSION; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices, size_t count,
                                   OrtEpDevice** offered, size_t room, size_t* offered_count) noexcept {
    *offered_count = 0;
    return status_of([&] {
      for (size_t i = 0; i < count && room > 0 && *offered_count == 0; ++i) {
        if (Ort::GetApi().HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
        Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, devices[i], nullptr, nullptr, offered));
        *offered_count = 1;
      }
    });
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                        const OrtSessionOptions* session, const OrtLogger*, OrtEp** provider) noexcept {
    return status_of([&] { *provider = std::make_unique<Provider>(read_options(session)).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace pn::provider

extern "C" PACENOTE_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* runtime,
                                                     const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t room,
                                                     size_t* count) {
  const OrtApi* api = runtime->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string message = fmt::format("Pacenote needs ONNX Runtime 1.{} or later, not {}. Upgrade it.",
                                            ORT_API_VERSION, runtime->GetVersionString());
    return runtime->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  static OrtEpFactory factory = pn::provider::make_factory();
  *count = std::min<size_t>(room, 1);
  std::fill_n(factories, *count, &factory);
  return nullptr;
}

extern "C" PACENOTE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) { return nullptr; }
