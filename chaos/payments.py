"""Which keys are paid in a rarer way. The periods share no factor, so a few keys are several."""

_LONG_EVERY, _BACKGROUND_EVERY, _RELAYED_EVERY, _HURRIED_EVERY = 199, 19, 17, 3
_PREFIX = "payment-"
MAX_KEYS = 10**8


def key_of(number: int) -> str:
    return f"{_PREFIX}{number:08}"


def number_of(key: str) -> int:
    return int(key.removeprefix(_PREFIX))


def is_long(key: str) -> bool:
    return number_of(key) % _LONG_EVERY == 0


def reports_in_background(key: str) -> bool:
    return number_of(key) % _BACKGROUND_EVERY == 0


def may_time_out(key: str) -> bool:
    """If it goes through a proxy. Any other key's route waits for as long as the provider takes."""
    return number_of(key) % _HURRIED_EVERY == 0 and not is_long(key)


def is_relayed(key: str) -> bool:
    """On PostgreSQL, where a relay for every call would be slower than the database."""
    return number_of(key) % _RELAYED_EVERY == 0 or is_long(key)
