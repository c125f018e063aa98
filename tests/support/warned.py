import llamarail as lr


def ours(caught):
    """llamarail's warnings alone. An earlier test's socket may warn whenever it is collected."""
    return [warning for warning in caught if warning.category is lr.LlamarailWarning]
