# Crowd annotations: the records, what they say about the workers, and the filter.
