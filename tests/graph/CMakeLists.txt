pacenote_test(graph USES graph)
