"""The base class and the field types that every part of a workspace is made of."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from fairlens.pairs.pair import MAX_CHARACTERS

# Longer than any prompt may be, so that one that is too long stays, to be shortened.
Text = Annotated[str, Field(max_length=5 * MAX_CHARACTERS)]


class Frozen(BaseModel):
    """An immutable record. A missing field takes its default, so an older workspace still opens."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        """Return a copy with changes, which are validated."""
        return self.model_validate({**dict(self), **changes})

    def with_field(self, path: str, value: Any) -> Self:
        """Return a copy with the field at a dotted path, such as "draft.pick.top", changed."""
        name, _, rest = path.partition(".")
        own = dict(self)[name]
        return self.but(**{name: own.with_field(rest, value) if rest else value})


class BlobRef(Frozen):
    """Names a value that is too large to send with every event. A `BlobStore` has its content."""

    name: Text
    digest: Annotated[str, Field(max_length=64)]
