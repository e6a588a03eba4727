"""How the long tests fail."""

# What takes longer than this is a hang. It allows for a very busy machine.
PATIENCE = 60


class Violation(AssertionError):
    pass


def expect(condition, invariant, detail):
    if not condition:
        raise Violation(f"{invariant}: {detail}")
