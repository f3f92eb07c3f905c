pacenote_test(flow USES flow passes)
