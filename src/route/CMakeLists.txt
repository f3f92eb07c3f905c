pacenote_module(route USES base LIBRARIES nlohmann_json::nlohmann_json)
