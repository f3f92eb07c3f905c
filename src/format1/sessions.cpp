#include "format1/sessions.h"

namespace pn::engine::format1 {
namespace {

class ForwardingSession : public Session {
 public:
  explicit ForwardingSession(Session& inner) : inner_(inner) {}

  void set_sizes(SymbolValues values) override { inner_.set_sizes(values); }
  [[nodiscard]] SymbolValues sizes() const override { return inner_.sizes(); }
  void* input_buffer(size_t index) override { return inner_.input_buffer(index); }
  void* output_buffer(size_t index) override { return inner_.output_buffer(index); }
  void enqueue(Stream stream) override { inner_.enqueue(stream); }
  void synchronize(Stream stream) override { inner_.synchronize(stream); }
  RunTime timed_run() override { return inner_.timed_run(); }
  [[nodiscard]] std::vector<StepInfo> steps() const override { return inner_.steps(); }
  std::vector<double> profiled_run() override { return inner_.profiled_run(); }

 protected:
  Session& inner_;
};

class PaddedSession final : public ForwardingSession {
 public:
  PaddedSession(Session& whole, const std::vector<Port>& inputs, const PaddedShapes& shapes)
      : ForwardingSession(whole), shapes_(shapes), filled_(inputs.size()) {
    for (const Port& input : inputs) integers_.emplace_back(is_float(input.type) ? 0 : input.bytes());
  }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    // The padding is computed on too, and a bad index there would fail the run. The batch's own are good.
    std::vector<std::byte>& whole = integers_[index];
    if (!whole.empty() && bytes > 0 && data != input_buffer(index)) {
      for (size_t i = 0; where == Memory::Host && i < whole.size(); ++i) {
        whole[i] = static_cast<const std::byte*>(data)[i % bytes];
      }
      if (where == Memory::Host || !filled_[index])
        inner_.write_input(index, whole.data(), whole.size(), Memory::Host, stream);
      filled_[index] = true;
    }
    inner_.write_input(index, data, bytes, where, stream);
  }
  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    inner_.read_output_start(index, data, shapes_.outputs[index].bytes(), where, stream);
  }
  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    inner_.read_output_start(index, data, bytes, where, stream);
  }

 private:
  const PaddedShapes& shapes_;
  std::vector<std::vector<std::byte>> integers_;
  std::vector<bool> filled_;
};

class HostOnlySession final : public ForwardingSession {
 public:
  using ForwardingSession::ForwardingSession;

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    inner_.write_input(index, data, bytes, checked(where), stream);
  }
  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    inner_.read_output(index, data, checked(where), stream);
  }
  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    inner_.read_output_start(index, data, bytes, checked(where), stream);
  }

 private:
  static Memory checked(Memory where) {
    if (where == Memory::Device) {
      fail("At these shapes this engine of format 1 runs on the CPU. Give it host memory, or build it again.");
    }
    return where;
  }
};

}  // namespace

std::unique_ptr<Session> padded_session(Session& whole, const std::vector<Port>& inputs,
                                        const std::vector<Port>& outputs, const PaddedShapes& shapes) {
  const auto fits = [](const Port& part, const Port& all) {
    return part.type == all.type && part.bytes() <= all.bytes();
  };
  Reader::require(std::ranges::equal(shapes.inputs, inputs, fits) && std::ranges::equal(shapes.outputs, outputs, fits));
  return std::make_unique<PaddedSession>(whole, inputs, shapes);
}

std::unique_ptr<Session> host_only_session(Session& cpu) { return std::make_unique<HostOnlySession>(cpu); }

}  // namespace pn::engine::format1
