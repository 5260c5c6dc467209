"""The register of model families. docs/new-family.md shows how to add one."""

from typing import Annotated, get_args

from pydantic import Field

from lmssn_train.families.imported import Imported
from lmssn_train.families.koopman import Koopman
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.narx import Narx
from lmssn_train.families.pnlss import Pnlss
from lmssn_train.families.recurrent import Recurrent
from lmssn_train.families.ssnn import Ssnn
from lmssn_train.families.subnet import Subnet

Registered = Lmssn | Recurrent | Ssnn | Subnet | Koopman | Pnlss | Narx | Imported

Dynamics = Annotated[Registered, Field(discriminator="family")]
FAMILIES = {kind: family for family in get_args(Registered) for kind in family.KINDS}
