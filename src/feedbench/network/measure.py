"""The documented address of the command that times collectives. Its code is in `studies/network/measure.py`."""

from feedbench.studies.network.measure import main

if __name__ == "__main__":
    main()
