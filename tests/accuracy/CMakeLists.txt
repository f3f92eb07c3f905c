pacenote_test(accuracy USES accuracy LIBRARIES nlohmann_json::nlohmann_json)
