# The whole filtered dataset in the chosen form.
