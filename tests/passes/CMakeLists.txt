pacenote_test(passes USES passes reference)
