// The whole library.
#pragma once

#include "pacenote/build.h"
#include "pacenote/detector.h"
#include "pacenote/engine.h"
#include "pacenote/log.h"
#include "pacenote/version.h"
