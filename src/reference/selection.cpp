// The primitives that choose among elements.
#include <numeric>

#include "reference/elements.h"
#include "reference/primitives.h"

namespace pn::reference {
namespace {

/// With NaN as the largest value.
template <class Number>
bool ranks_below(Number a, Number b) {
  return !std::isnan(a) && (std::isnan(b) || a < b);
}

float overlap_of(const float* a, const float* b) {
  const float width = std::max(0.0F, std::min(a[2], b[2]) - std::max(a[0], b[0]));
  const float height = std::max(0.0F, std::min(a[3], b[3]) - std::max(a[1], b[1]));
  const float shared = width * height;
  return shared > 0 ? shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) : 0;
}

}  // namespace

Tensor compute(const op::ArgExtreme& extreme, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Lines lines(in[0].shape(), extreme.axis);
  with_number(in[0].type(), [&]<class Number>(Number) {
    // As in a Reduce, NaN wins either way.
    const auto beats = [&](Number a, Number b) {
      return !std::isnan(b) && (std::isnan(a) || (extreme.largest ? a > b : a < b));
    };
    for (int64_t line = 0; line < lines.count(); ++line) {
      const auto x = [&](int64_t i) { return load<Number>(in[0], lines.at(line, i)); };
      int64_t best = 0;
      for (int64_t i = 1; i < lines.length; ++i) {
        if (extreme.last_of_ties ? !beats(x(best), x(i)) : beats(x(i), x(best))) best = i;
      }
      result.set_integer(line, best);
    }
  });
  return result;
}

Tensors compute(const op::TopK& top, const Tensors& in, const Result& out) {
  Tensor values(out.type, out.shape);
  Tensor positions(DType::I64, out.shape);
  const Lines from(in[0].shape(), top.axis);
  const Lines to(out.shape, top.axis);
  with_number(out.type, [&]<class Number>(Number) {
    std::vector<Number> x(from.length);
    Shape order(from.length);
    for (int64_t line = 0; line < from.count(); ++line) {
      for (int64_t i = 0; i < from.length; ++i) x[i] = load<Number>(in[0], from.at(line, i));
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + to.length, order.end(), [&](int64_t a, int64_t b) {
        if (ranks_below(x[a], x[b])) return !top.largest;
        return ranks_below(x[b], x[a]) ? top.largest : a < b;
      });
      for (int64_t i = 0; i < to.length; ++i) {
        store(values, to.at(line, i), x[order[i]]);
        positions.set_integer(to.at(line, i), order[i]);
      }
    }
  });
  return {values, positions};
}

Tensor compute(const op::Suppress& suppress, const Tensors& in, const Result& out) {
  Tensor result(out.type, out.shape);
  const Tensor corners = in[0].converted(DType::F32);
  const float* boxes = corners.as<float>().data();
  const Shape classes = in[1].integers();
  for (int64_t first = 0; first < result.count(); first += out.shape[1]) {
    Shape kept;
    for (int64_t box = first; box < first + out.shape[1]; ++box) {
      const auto hides = [&](int64_t earlier) {
        return classes[earlier] == classes[box] &&
               overlap_of(boxes + 4 * earlier, boxes + 4 * box) > static_cast<float>(suppress.iou);
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      result.set_integer(box, 1);
    }
  }
  return result;
}

Tensors compute(const op::Positions& /*positions*/, const Tensors& in, const Result& out) {
  Tensor positions(out.type, out.shape);
  int64_t found = 0;
  for (int64_t i = 0; i < in[0].count(); ++i) {
    if (in[0].integer(i) != 0) positions.set_integer(found++, i);
  }
  return {positions, Tensor::from_integers({}, {found})};
}

Tensor compute(const op::PickBoxes& /*pick*/, const Tensors& in, const Result& out) {
  Tensor result = Tensor::filled(out.type, out.shape, -1);
  const Tensor corners = in[0].converted(DType::F32);
  const auto most_overlap = static_cast<float>(in[2].real(0));
  const int64_t count = in[1].shape()[2];
  const int64_t limit = out.shape[2];
  for (int64_t list = 0; list < out.shape[0] * out.shape[1]; ++list) {  // One class of one image.
    const float* boxes = corners.as<float>().data() + list / out.shape[1] * count * 4;
    const auto score = [&](int64_t box) { return load<double>(in[1], list * count + box); };
    Shape order;
    for (int64_t box = 0; box < count; ++box) {
      if (score(box) > in[3].real(0)) order.push_back(box);
    }
    std::ranges::stable_sort(order, std::greater(), score);
    Shape kept;
    for (const int64_t box : order) {
      if (std::ssize(kept) == limit) break;
      const auto hides = [&](int64_t better) { return overlap_of(boxes + 4 * better, boxes + 4 * box) > most_overlap; };
      if (std::ranges::any_of(kept, hides)) continue;
      result.set_integer(list * limit + std::ssize(kept), box);
      kept.push_back(box);
    }
  }
  return result;
}

}  // namespace pn::reference
