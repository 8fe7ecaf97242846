"""Only validation that is certain to be brief may run on the worker's event loop."""

from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

from sagaplan import Toolbox
from sagaplan.activities.large_values import is_brief


class Address(BaseModel):
    street: str
    floor: int | None = None


class Checked(BaseModel):
    street: str

    @field_validator("street")
    @classmethod
    def exists(cls, street):
        return street


class Tree(BaseModel):
    branches: list["Tree"] = []


class Stamped(BaseModel):
    tags: list[str] = Field(default_factory=list)


class Initialised(BaseModel):
    def model_post_init(self, context):
        pass


def tool_taking(annotation):
    def take(value: annotation) -> None:
        pass

    return Toolbox("types").read(take)


@pytest.mark.parametrize(
    "annotation", [int, str | None, Literal["a", "b"], dict[str, list[float]], list[Address]], ids=str
)
def test_plain_types_need_no_thread_unless_the_value_is_big(annotation):
    assert is_brief(tool_taking(annotation), {"value": 1})
    assert not is_brief(tool_taking(annotation), {"value": list(range(100))})
    assert not is_brief(tool_taking(annotation), {"value": "x" * 100_000})


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[str, Field(pattern="^(a+)+$")],
        Annotated[str, Field(json_schema_extra={"pattern": "^(a+)+$"})],
        Annotated[int, AfterValidator(abs)],
        list[Checked] | None,
        Tree,
        Stamped,
        Initialised,
        set[int],
        Address | Stamped,
    ],
    ids=range(9),
)
def test_patterns_recursion_and_the_users_code_get_a_thread(annotation):
    assert not is_brief(tool_taking(annotation), {"value": 1})


def test_a_prepared_value_gets_a_thread_because_its_type_may_run_the_users_code():
    tool = tool_taking(int)

    @tool.prepare
    def look_up(ctx) -> Checked:
        return Checked(street="High Street")

    assert not is_brief(tool, {"value": 1})
