"""The subcommands of `neurond`. They do not import one another; shared code is in `neurond.cli`."""
