"""Arguments are described by the docstring, in any of the common styles."""

from typing import Annotated

import pytest
from pydantic import Field

from sagaplan import Context, Toolbox

STYLES = {
    "google": """Refund an order.

    Args:
        order: Its number,
            as printed.
        cents (int): How much.

    Returns:
        The receipt.
    """,
    "numpy": """Refund an order.

    Parameters
    ----------
    order : str
        Its number,
        as printed.
    cents : int, optional
        How much.

    Returns
    -------
    str
        The receipt.
    """,
    "sphinx": """Refund an order.

    :param order: Its number,
        as printed.
    :param cents: How much.
    :type cents: int
    :returns: The receipt.
    """,
}


def declared(docstring):
    def refund(ctx: Context, order: str, cents: int = 0) -> str: ...

    refund.__doc__ = docstring
    return Toolbox().write(refund).spec


def descriptions(spec):
    return {name: field.get("description") for name, field in spec.input_schema["properties"].items()}


@pytest.mark.parametrize("style", STYLES)
def test_each_argument_is_described_once_and_the_rest_is_kept(style):
    spec = declared(STYLES[style])
    assert descriptions(spec) == {"order": "Its number, as printed.", "cents": "How much."}
    assert spec.description.startswith("Refund an order.")
    assert ("The receipt." in spec.description, "How much" in spec.description) == (True, False)


def test_a_docstring_does_not_change_the_signature_that_waiting_runs_compare():
    assert declared(STYLES["google"]).policy == declared(None).policy


@pytest.mark.parametrize(
    "text",
    [
        "Refund an order.\n\nArgs:\n    order: Its number.\n\nNever refund twice.",
        "Refund an order.\n\nArgs:\n    order: Its number.\n\nPolicy:\n    Never refund twice.",
        "Refund an order.\n\nArgs:\n    order: Its number.\n    gone: Never refund twice.",
        "Refund an order.\n\nArgs:\n    Never refund twice.",
        "Refund an order.\n:param\n:: Never refund twice.",
    ],
)
def test_no_other_words_are_lost(text):
    assert "Never refund twice." in declared(text).description


def test_an_annotation_wins_and_an_alias_is_followed():
    def find(a: Annotated[str, Field(description="Kept.")], b: Annotated[str, Field(alias="from")]) -> str:
        """Find it.

        Args:
            a: Said too.
            b: The sender.
        """

    spec = Toolbox().read(find).spec
    assert descriptions(spec) == {"a": "Kept.", "from": "The sender."}
    assert "Said too." in spec.description
