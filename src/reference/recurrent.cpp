// Recurrent layers, a step at a time. States are kept in FP64.
#include <numeric>

#include "base/parallel.h"
#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

using Reals = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// `x` and `r` are the input's and the state's parts of every gate.
void step_cells(op::Recurrent::Cell kind, const double* x, const Reals& r, double* output, double* cell,
                int64_t cells) {
  for (int64_t i = 0; i < cells; ++i) {
    const auto gate = [&](int64_t number) { return x[number * cells + i] + r[number * cells + i]; };
    switch (kind) {
      case op::Recurrent::Cell::Tanh:
        output[i] = std::tanh(gate(0));
        break;
      case op::Recurrent::Cell::Relu:
        output[i] = combined(op::Combine::Max, gate(0), 0.0);
        break;
      case op::Recurrent::Cell::Gru: {  // Update, reset, candidate.
        const double candidate = std::tanh(x[2 * cells + i] + logistic(gate(1)) * r[2 * cells + i]);
        output[i] = candidate + logistic(gate(0)) * (output[i] - candidate);
        break;
      }
      case op::Recurrent::Cell::Lstm:  // Input, output, forget, candidate.
        cell[i] = logistic(gate(2)) * cell[i] + logistic(gate(0)) * std::tanh(gate(3));
        output[i] = logistic(gate(1)) * std::tanh(cell[i]);
        break;
    }
  }
}

}  // namespace

Tensors compute(const op::Recurrent& layer, const Tensors& in, const Result& out) {
  const int64_t steps = out.shape[0];
  const int64_t directions = out.shape[2];
  const int64_t batch = out.shape[1];
  const int64_t cells = out.shape[3];
  const int64_t width = cells * layer.gates();
  const Tensor x = in[0].converted(DType::F64);
  const Tensor weights = in[1].converted(DType::F64);
  Tensor results(DType::F64, out.shape);
  Tensor states = Tensor::from_bytes(DType::F64, in[3].shape(), in[3].converted(DType::F64).bytes());
  parallel_for(directions * batch, [&](int64_t task) {
    const int64_t direction = task / batch;
    const int64_t sequence = task % batch;
    const int64_t length = in.size() == 5 ? std::clamp<int64_t>(in[4].integer(sequence), 0, steps) : steps;
    double* output = states.as<double>().data() + task * cells;
    double* cell = output + (layer.states() - 1) * directions * batch * cells;
    Reals products(width);
    for (int64_t done = 0; done < length; ++done) {
      const int64_t step = layer.reverse != (direction == 1) ? length - 1 - done : done;
      for (int64_t row = 0; row < width; ++row) {
        const double* factors = weights.as<double>().data() + (direction * width + row) * cells;
        products[row] = std::inner_product(output, output + cells, factors, in[2].real(direction * width + row));
      }
      const int64_t place = (step * batch + sequence) * directions + direction;
      step_cells(layer.cell, x.as<double>().data() + place * width, products, output, cell, cells);
      std::copy_n(output, cells, results.as<double>().data() + place * cells);
    }
  });
  return {results.converted(out.type), states.converted(out.type)};
}

}  // namespace pn::reference
