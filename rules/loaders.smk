# The loader study: screen every candidate, then tune and confirm the finalists.
