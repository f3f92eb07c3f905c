// Moves caches between their dense form and their rooms.
#include "flow/caches.h"

#include <algorithm>

namespace pn::flow {
namespace {

class CachingSession final : public Session {
 public:
  CachingSession(std::unique_ptr<Session> inner, std::vector<Cache> caches, std::shared_ptr<CacheRooms> rooms,
                 std::unique_ptr<Transfers> transfers)
      : memory_(std::move(transfers)), rooms_(std::move(rooms)), inner_(std::move(inner)) {
    const auto sizes_of = [](const Cache& one) { return std::tie(one.lines, one.kept, one.length, one.pitch); };
    for (Cache& cache : caches) {
      const bool is_like_last = !caches_.empty() && sizes_of(cache) == sizes_of(caches_.back());
      caches_.push_back({std::move(cache), is_like_last});
    }
    fit_caches();
  }

  void set_sizes(SymbolValues values) override {
    inner_->set_sizes(values);
    fit_caches();
  }
  [[nodiscard]] SymbolValues sizes() const override { return inner_->sizes(); }
  [[nodiscard]] std::vector<StepInfo> steps() const override { return inner_->steps(); }

  void* input_buffer(size_t index) override {
    Held* cache = find(index, &Cache::input);
    return cache ? own_input(*cache).data : inner_->input_buffer(index);
  }

  void* output_buffer(size_t index) override {
    Held* cache = find(index, &Cache::output);
    if (!cache) return inner_->output_buffer(index);
    if (!std::exchange(cache->is_exposed, true) && cache->result) {
      deliver(*cache, own_output(*cache).data, memory_.kind(), last_stream_);
      memory_.wait(last_stream_);
    }
    return own_output(*cache).data;
  }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    Held* cache = find(index, &Cache::input);
    if (!cache) return inner_->write_input(index, data, bytes, where, memory_.chosen(stream));
    const Place to = own_input(*cache);
    PN_CHECK(bytes <= to.bytes);
    memory_.copy(to.data, to.where, {static_cast<std::byte*>(const_cast<void*>(data)), bytes, where}, stream);
  }

  void enqueue(Stream stream) override {
    for (Held& cache : caches_) fill_own_room(cache, own_input(cache).data, stream);
    inner_->enqueue(last_stream_ = memory_.chosen(stream));
    fill_exposed_outputs(stream);
  }

  void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) override {
    if (inputs.empty() && outputs.empty()) return enqueue(stream);
    inputs_.assign(inputs.begin(), inputs.end());
    outputs_.assign(outputs.begin(), outputs.end());
    for (Held& cache : caches_) {
      Binding& binding = inputs_.at(cache.input);
      CacheRoom* room = room_of(cache);
      binding =
          room ? lend(cache, *room, binding, stream) : fill_own_room(cache, dense(cache, binding, stream), stream);
      if (cache.output < outputs_.size()) outputs_[cache.output] = {};
    }
    inner_->enqueue_bound(inputs_, outputs_, last_stream_ = memory_.chosen(stream));
    for (Held& cache : caches_) {
      if (cache.output >= outputs.size() || !outputs[cache.output].data || room_of(cache)) continue;
      deliver(cache, outputs[cache.output].data, outputs[cache.output].where, stream);
    }
    fill_exposed_outputs(stream);
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    if (Held* cache = find(index, &Cache::output)) return deliver(*cache, data, where, stream);
    inner_->read_output(index, data, where, memory_.chosen(stream));
  }

  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    Held* cache = find(index, &Cache::output);
    if (!cache) return inner_->read_output_start(index, data, bytes, where, memory_.chosen(stream));
    const Place whole = own_output(*cache);
    deliver(*cache, whole.data, whole.where, stream);
    memory_.copy(data, where, memory_.place(whole.data, std::min(bytes, whole.bytes)), stream);
  }

  void synchronize(Stream stream) override { inner_->synchronize(memory_.chosen(stream)); }

  // These two leave the copies out, as a session that keeps its state does.
  RunTime timed_run() override { return between_copies(&Session::timed_run); }
  std::vector<double> profiled_run() override { return between_copies(&Session::profiled_run); }

 private:
  struct Held : Cache {
    bool is_like_last = false;
    int64_t line_count = 0, kept_bytes = 0, length_bytes = 0, pitch_bytes = 0;  // At the present sizes.
    Buffer dense_input, dense_output;
    bool is_exposed = false;      // The caller may read `dense_output` behind our back.
    std::byte* result = nullptr;  // The room of the last run at these sizes.
  };

  Held* find(size_t index, uint32_t Cache::*side) {
    const auto found = std::ranges::find(caches_, index, side);
    return found == caches_.end() ? nullptr : &*found;
  }
  CacheRoom* room_of(const Cache& cache) {
    return rooms_ && rooms_->contains(cache.state) ? &rooms_->at(cache.state) : nullptr;
  }
  Place own_input(Held& cache) { return memory_.reserve(cache.dense_input, cache.line_count * cache.kept_bytes); }
  Place own_output(Held& cache) { return memory_.reserve(cache.dense_output, cache.line_count * cache.length_bytes); }

  void fit_caches() {
    const SymbolValues values = inner_->sizes();
    std::array<int64_t, 4> sizes{};
    for (Held& cache : caches_) {
      if (!cache.is_like_last)
        sizes = {cache.lines.at(values), cache.kept.at(values), cache.length.at(values), cache.pitch.at(values)};
      std::tie(cache.line_count, cache.kept_bytes, cache.length_bytes, cache.pitch_bytes) = std::tuple_cat(sizes);
      cache.result = nullptr;
    }
  }

  /// The input in the back end's memory.
  const void* dense(Held& cache, const Binding& given, Stream stream) {
    if (memory_.holds(given) && given.bytes == cache.line_count * cache.kept_bytes) return given.data;
    write_input(cache.input, given.data, given.bytes, given.where, stream);
    return own_input(cache).data;
  }

  Binding fill_own_room(Held& cache, const void* from, Stream stream) {
    cache.result = static_cast<std::byte*>(inner_->input_buffer(cache.input));
    memory_.copy_runs(cache.result, cache.pitch_bytes, from, cache.kept_bytes, cache.kept_bytes, cache.line_count,
                      stream);
    return {cache.result, size_t(cache.line_count * cache.pitch_bytes), memory_.kind()};
  }

  Binding lend(Held& cache, CacheRoom& room, const Binding& given, Stream stream) {
    const int64_t bytes = cache.line_count * cache.pitch_bytes;
    if (!room.is_current) {
      memory_.copy_runs(memory_.reserve(room.buffer, bytes).data, cache.pitch_bytes, dense(cache, given, stream),
                        cache.kept_bytes, cache.kept_bytes, cache.line_count, stream);
    } else if (room.pitch != cache.pitch_bytes) {
      Buffer moved;
      memory_.copy_runs(memory_.reserve(moved, bytes).data, cache.pitch_bytes, room.buffer.data.get(), room.pitch,
                        cache.kept_bytes, cache.line_count, stream);
      room.buffer = std::move(moved);
    }
    room.lines = cache.line_count;
    room.pitch = cache.pitch_bytes;
    room.was_written = true;
    cache.result = room.buffer.data.get();
    return {cache.result, size_t(bytes), memory_.kind(), true};
  }

  void deliver(Held& cache, void* data, Memory where, Stream stream) {
    const Place whole = memory_.holds({data, 0, where}) ? memory_.place(data, 0) : own_output(cache);
    if (cache.result) {
      memory_.copy_runs(whole.data, cache.length_bytes, cache.result, cache.pitch_bytes, cache.length_bytes,
                        cache.line_count, stream);
    }
    memory_.copy(data, where, whole, stream);
  }

  void fill_exposed_outputs(Stream stream) {
    for (Held& cache : caches_) {
      if (cache.is_exposed) deliver(cache, own_output(cache).data, memory_.kind(), stream);
    }
  }

  template <class Result>
  Result between_copies(Result (Session::*run)()) {
    for (Held& cache : caches_) fill_own_room(cache, own_input(cache).data, nullptr);
    memory_.wait(last_stream_ = nullptr);
    Result result = (*inner_.*run)();
    fill_exposed_outputs(nullptr);
    memory_.wait(nullptr);
    return result;
  }

  BlockMemory memory_;
  std::shared_ptr<CacheRooms> rooms_;
  std::unique_ptr<Session> inner_;
  std::vector<Held> caches_;
  std::vector<Binding> inputs_, outputs_;
  Stream last_stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Session> with_caches(std::unique_ptr<Session> session, std::vector<Cache> caches,
                                     std::shared_ptr<CacheRooms> rooms, std::unique_ptr<Transfers> transfers) {
  return std::make_unique<CachingSession>(std::move(session), std::move(caches), std::move(rooms),
                                          std::move(transfers));
}

}  // namespace pn::flow
