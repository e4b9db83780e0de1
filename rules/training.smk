# The training study: step time and memory against the batch size, from logs or from a profile.
