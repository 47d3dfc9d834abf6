"""One module per command. Each defines `command` and `PANEL`, and only parses, calls and prints."""
