"""What every part of a workspace is made of."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from fairlens.pairs.pair import MAX_CHARACTERS

# Longer than any prompt may be, so that one that is too long stays, to be shortened.
Text = Annotated[str, Field(max_length=5 * MAX_CHARACTERS)]


class Frozen(BaseModel):
    """A field that is missing takes its default, so that an older workspace still opens."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        """A copy with changes, which are validated."""
        return self.model_validate({**dict(self), **changes})

    def setting(self, path: str, value: Any) -> Self:
        """A copy with the field at a path, such as "draft.pick.top", changed."""
        name, _, rest = path.partition(".")
        own = dict(self)[name]
        return self.but(**{name: own.setting(rest, value) if rest else value})


class BlobRef(Frozen):
    """Names a value that is too large to send with every event: pairs, an edit or scores."""

    name: Text
    digest: Annotated[str, Field(max_length=64)]
