#include "route/confine_nan.h"

namespace pn {

const Knob kConfineNan({.name = "confine_nan",
                        .values = {"off", "on"},
                        .help = "Leave out the fast convolutions that spread a NaN or an infinity to more pixels or "
                                "channels than the model does."});

}  // namespace pn
