# The network study: the time of collectives, and the schedules that follow for a model.
