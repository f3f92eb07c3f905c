pacenote_test(runtime USES runtime cpu)
