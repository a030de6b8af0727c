# Snakemake reads this for every command in this folder, beside any --profile.

# A lease keeps a second Snakemake out of a study. Snakemake's own lock would outlive a killed one.
nolock: true

# A job's manifest is whole or absent, whatever a killed Snakemake last noted of it.
ignore-incomplete: true

# A job that is due has a new folder, so an edit to a rule need not make it run.
rerun-triggers: [mtime]

# Each job gives its own reason, where Snakemake could only name a missing file.
quiet: [reason]
