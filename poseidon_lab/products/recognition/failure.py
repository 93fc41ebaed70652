"""How recognition says that it has failed."""

from poseidon_lab.ir.values import Location


class NotAProduct(Exception):
    """Some code is no matrix product. The reason continues the sentence "It was not raised, since"."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.location = location
