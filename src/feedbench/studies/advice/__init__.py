"""From the studies to a decision: the demand, the recommendation, the forecast and its check."""
