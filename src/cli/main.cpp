#include "cli/verbs.h"

int main(int argc, char** argv) { return pn::cli::run_program({argv, argv + argc}); }
