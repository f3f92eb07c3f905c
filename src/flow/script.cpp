#include "flow/script.h"

namespace pn::flow {
namespace {

class ScriptCheck {
 public:
  ScriptCheck(const Script& script, size_t blocks, RoutineId routine)
      : script_(script), blocks_(blocks), routine_(routine) {}

  void slots(const std::vector<SlotId>& ids) const {
    for (const SlotId id : ids) Reader::require(size_t(id) < script_.slots.size());
  }
  void symbols(const std::vector<int32_t>& indices) const {
    for (const int32_t index : indices) Reader::require(size_t(index) < script_.typical.size());
  }

  void operator()(const step::Run& run) const {
    Reader::require(size_t(run.block) < blocks_ && run.inputs.size() == run.input_bytes.size() &&
                    run.outputs.size() == run.output_bytes.size());
    slots(run.inputs);
    slots(run.outputs);
    symbols(run.symbols);
    symbols(run.measured);
  }
  void operator()(const step::Compute& compute) const {
    const auto& [expr, operands] = compute.formula;
    slots({compute.result});
    Reader::require(!expr.code.empty());
    for (size_t position = 0; position < expr.code.size(); ++position) {
      const Instruction& step = expr.code[position];
      Reader::require(is_exact(step) && (step.function != Fn::Input || size_t(step.integer) < operands.size()));
      for (int i = 0; i < arity_of(step.function); ++i) Reader::require(size_t(step.operands[i]) < position);
    }
    for (const Formula::Operand& operand : operands) {
      if (operand.source != kNone) slots({operand.source});
      Reader::require(size_t(operand.element) < kMostFormulaElements);
    }
  }
  void operator()(const step::Measure& measure) const {
    slots({measure.value});
    defined({measure.symbol});
  }
  void operator()(const step::Check& /*check*/) const {}
  void operator()(const step::Define& define) const {
    Reader::require(define.symbols.size() == define.values.size());
    defined(define.symbols);
  }
  void operator()(const step::Pass& pass) const { pairs(pass.from, pass.to); }
  void operator()(const step::Branch& branch) const {
    slots({branch.condition});
    later(branch.then);
    later(branch.otherwise);
  }
  void operator()(const step::Repeat& loop) const {
    slots({loop.trips, loop.starts, loop.trip, loop.goes_on});
    later(loop.body);
    pairs(loop.carried, loop.next);
    pairs(loop.parts, loop.wholes);
    (*this)(loop.carried_sizes);
    (*this)(loop.part_sizes);
    defined(loop.counts);
  }

 private:
  void defined(const std::vector<Defined>& all) const {
    for (const Defined& symbol : all) {
      if (symbol.index != kNone) symbols({symbol.index});
    }
  }
  void pairs(const std::vector<SlotId>& first, const std::vector<SlotId>& second) const {
    Reader::require(first.size() == second.size());
    slots(first);
    slots(second);
  }
  void later(RoutineId id) const { Reader::require(id > routine_ && id < std::ssize(script_.routines)); }

  const Script& script_;
  size_t blocks_;
  RoutineId routine_;
};

}  // namespace

void Script::validate(size_t blocks) const {
  Reader::require(!routines.empty() && inputs.size() <= slots.size() && results.size() == outputs.size());
  for (const Slot& slot : slots) Reader::require(slot.output >= kNone && slot.output < std::ssize(outputs));
  const ScriptCheck whole(*this, blocks, 0);
  whole.slots(results);
  whole.symbols(given);
  for (RoutineId id = 0; id < std::ssize(routines); ++id) {
    for (const Step& step : routines[id]) std::visit(ScriptCheck(*this, blocks, id), step);
  }
}

}  // namespace pn::flow
