set(building "/flow/(cut|runners|stages)\\.cpp$")
pacenote_module(flow_runtime USES backend reference EXCLUDE ${building})
pacenote_module(flow USES flow_runtime precision ONLY ${building})
