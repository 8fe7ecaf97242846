"""A person's slip is refused, and not dropped or changed."""

import pytest

from sagaplan.plan.schemas import SchemaMismatch
from sagaplan.plan.typed_input import check_typed

DAY = {"type": "string", "format": "date"}
LINE = {"type": "object", "properties": {"quantity": {"type": "integer"}, "day": DAY}}
ORDER = {
    "properties": {"lines": {"items": {"anyOf": [{"$ref": "#/$defs/Line"}, {"type": "null"}]}}},
    "$defs": {"Line": LINE},
}


@pytest.mark.parametrize(
    ("schema", "given", "final", "fault"),
    [
        (DAY, "next tuesday", None, "'next tuesday' is not a date"),
        (DAY, "2027-02-29", None, "is not a date"),
        (DAY, "0", "1970-01-01", "is not a date"),
        ({"format": "date-time"}, "20300131", "1970-08-23T22:55:31Z", "is not a date-time"),
        (ORDER, {"lines": [None, {"day": "soon"}]}, None, r"^lines\[1\].day: 'soon'"),
        (ORDER, {"lines": [{"quantiy": 2}]}, None, "Did you mean 'quantity'"),
        (LINE, {"colour": "red"}, {}, "^colour: there is no such field"),
    ],
)
def test_a_slip_is_refused(schema, given, final, fault):
    with pytest.raises(SchemaMismatch, match=fault):
        check_typed(schema, given, given if final is None else final)


def test_what_arrives_as_it_was_meant_passes():
    check_typed(ORDER, {"lines": [{"day": "2028-02-29", "colour": "red"}]}, None)
    check_typed(DAY, "31/01/2030", "2030-01-31")
    check_typed({"anyOf": [DAY, {"type": "string"}]}, "soon", "soon")
