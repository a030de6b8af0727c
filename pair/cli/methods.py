"""`pair methods`."""


def methods() -> None:
    """List the built-in methods."""
    from pair.methods.registry import METHODS, headline

    for name in METHODS:
        print(f"{name:<16}{headline(name)}")
