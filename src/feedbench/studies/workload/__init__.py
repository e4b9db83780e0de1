"""The model and the batches that the training and network studies both profile."""
