#include "tune/report/report.h"

namespace pn::tune {

std::string html_report(const SweepResult& result, const SweepOptions& /*options*/) {
  return summary_lines(result).front();
}

}  // namespace pn::tune
