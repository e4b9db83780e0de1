# Snakemake applies this profile to every run, and its keys override those of --profile.

# Digests in the cache paths already cover settings, code and libraries. With the other triggers, reinstalling the
# same version would measure everything again.
rerun-triggers: mtime
# After a kill the same command resumes. feedbench holds its own lock, which the kernel frees.
rerun-incomplete: true
nolock: true
scheduler: greedy
quiet: [rules, host, reason]
