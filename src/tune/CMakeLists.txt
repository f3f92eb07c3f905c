pacenote_module(tune USES route LIBRARIES nlohmann_json::nlohmann_json)
