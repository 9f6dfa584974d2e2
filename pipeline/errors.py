"""Failures that are expected. Each message is written for an operator: the cause, and the cure where one is known."""


class ConfigError(Exception):
    """A setting is wrong. `key` is its path from the table that holds it; the loader adds the rest."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.key = key
        self.message = message

    def under(self, table: str) -> "ConfigError":
        return ConfigError(".".join(filter(None, (table, self.key))), self.message)


class SourceError(Exception):
    """A target could not be read. The next good poll covers the gap."""


class SinkError(Exception):
    """A sink could not take a batch now. The same batch is offered again."""


class CommitError(Exception):
    """A poll could not be stored, or stored state could not be read. The next good poll covers the gap."""


class FatalError(Exception):
    """The run cannot start or go on. The program exits with 1."""


class ReaderGoneError(Exception):
    """Whoever read a sink's output has left, as `head` does. The program ends quietly."""
