# The named targets, each standing for its tables and figures.

for target in TARGETS:

    rule:
        name:
            target
        input:
            wiring.target(target),
