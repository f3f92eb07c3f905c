// Tunes a model, saves the winner, and then loads and runs it as an application would.
#include <pacenote/pacenote.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "Usage: tune_and_run MODEL.onnx ENGINE.plan [DATA_FOLDER]\n";
    return 1;
  }
  pacenote::BuilderConfig config;
  if (argc > 3) config.data = argv[3];
  const pacenote::TuneResult result = pacenote::tune(argv[1], config, {.seconds = 10, .save_engine = argv[2]});
  std::cout << result.summary << '\n';

  const pacenote::Engine engine = pacenote::Engine::load(argv[2]);
  pacenote::Context context(engine);
  pacenote::Tensors inputs;
  for (const pacenote::TensorInfo& input : engine.inputs()) inputs[input.name] = {input.type, input.shape};
  for (const auto& [name, output] : context.run(inputs)) {
    std::cout << name << ": " << output.count() << ' ' << name_of(output.type()) << " values\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
