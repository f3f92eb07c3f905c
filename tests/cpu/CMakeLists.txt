pacenote_test(cpu USES cpu)
