pacenote_test(detector USES detector)
