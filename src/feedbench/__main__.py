"""`python -m feedbench` is the `feedbench` command."""

from feedbench.cli import main

main()
