"""Commands, reloads, metrics and subcommands."""
