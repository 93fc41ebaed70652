"""What a study was asked."""

from dataclasses import dataclass

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.options import Options
from poseidon_lab.targets.target import Target


@dataclass(frozen=True, eq=False)
class Request:
    # The kernel with its inputs.
    domain: Domain
    target: Target
    options: Options
    # Whether the profile is the user's, and so is to be used again for other inputs.
    has_given_profile: bool

    @property
    def kernel(self) -> Kernel:
        return self.domain.kernel
