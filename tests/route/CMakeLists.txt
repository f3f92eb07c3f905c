pacenote_test(route USES route)
