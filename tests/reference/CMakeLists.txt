pacenote_test(reference USES reference)
