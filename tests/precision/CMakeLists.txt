pacenote_test(precision USES passes precision reference)
