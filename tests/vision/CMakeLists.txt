pacenote_test(vision USES vision)
