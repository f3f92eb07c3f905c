pacenote_test(engine USES engine)
