"""The subcommands: their flags, the run of a job, and the terminal."""
