"""What the commands share: flags, the run of a job, and the terminal."""
