pacenote_test(base USES base)
