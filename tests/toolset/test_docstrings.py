import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pantheon.toolset.docstrings import read_docstring

GOOGLE = """Find books.
    Args:
        query (str): Words to look for,
            in any order.
        limit: How many: ten at most.

    Note:
        Slow on Mondays.

    Returns:
        The titles.
    """
KEYWORDS = """Find books.

    Args:
        query: Words to look for,
            in any order.

    Keyword Args:
        limit (int, optional): How many: ten at most.

    Note: Slow on Mondays.

    Returns:
        The titles.
    """
NUMPY = """Find books.

    Parameters
    ----------
    query : str
        Words to look for,
        in any order.
    limit : int, optional
        How many: ten at most.

    Slow on Mondays.

    Returns
    -------
    list
        The titles.
    """
SPHINX = """Find books.

    Slow on Mondays.

    :param query: Words to look for,
        in any order.
    :type query: str
    :param int limit: How many: ten at most.
    :returns: The titles.
    :rtype: list
    """


@pytest.mark.parametrize("docstring", [GOOGLE, KEYWORDS, NUMPY, SPHINX])
def test_each_style_gives_whole_entries_and_keeps_all_other_prose(docstring):
    read = read_docstring(docstring)

    assert read.parameters == {
        "query": "Words to look for, in any order.",
        "limit": "How many: ten at most.",
    }
    for kept in ("Find books.", "Slow on Mondays.", "Returns", "The titles."):
        assert kept in read.description
    for moved in ("Words to look", "How many", "Args", "Parameters", ":type", ":rtype"):
        assert moved not in read.description


@pytest.mark.parametrize("opening", ["Args:", "\n    Args:"])
@pytest.mark.parametrize("ending", ["", "\n    Returns:\n        Text.\n"])
def test_a_docstring_may_start_at_its_arguments(opening, ending):
    read = read_docstring(
        f"{opening}\n        a: One\n            line.\n        b: Two.\n{ending}"
    )

    assert read.parameters == {"a": "One line.", "b": "Two."}
    assert ("Text." in read.description) == bool(ending)


def test_lists_inside_an_entry_keep_their_lines():
    read = read_docstring("Sort.\n\nArgs:\n    by: One of:\n        - name\n        - age")

    assert read.parameters == {"by": "One of:\n- name\n- age"}


TITLES = ["", "Args:", "Returns:", "Parameters", "----------", "Keyword Args:", "Note:"]
ENTRIES = ["a: W", "b (int): W", "W W", "c : int", ":param d: W", "*args: W", "- W"]
LINES = st.sampled_from(TITLES + ENTRIES)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 2, 4, 8]), LINES), max_size=10))
def test_no_docstring_raises_or_loses_its_summary(lines):
    docstring = "Summary.\n" + "\n".join(" " * indent + line for indent, line in lines)

    assert read_docstring(docstring).description.startswith("Summary.")


@pytest.mark.parametrize(
    "body", ["    just some prose", "    a - dashes, not colons\n    b - more", "  a: W\n  prose"]
)
def test_a_section_that_is_not_all_entries_loses_no_word(body):
    read = read_docstring(f"Summary.\n\nArgs:\n{body}")

    assert body.split()[-1] in read.description + " ".join(read.parameters.values())
