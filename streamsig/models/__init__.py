"""What each model accepts, judged by its name."""

from streamsig.models.lookup import TraitOverrides, check_overrides, traits_of
from streamsig.models.lookup import with_changes as with_changes
from streamsig.models.table import TABLE
from streamsig.models.traits import ANY_FAMILY as ANY_FAMILY
from streamsig.models.traits import EFFORTS as EFFORTS
from streamsig.models.traits import Effort, Traits

__all__ = ["TABLE", "Effort", "TraitOverrides", "Traits", "check_overrides", "traits_of"]
