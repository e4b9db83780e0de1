# From the studies to a decision: the recommendation, and the forecast with its check.
