pacenote_module(on_demand USES api)
target_compile_definitions(pn_on_demand PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")
