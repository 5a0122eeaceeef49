"""From the tools that someone ticked to the short list that the settings keep."""

from collections.abc import Collection, Sequence

from pantheon.config.settings import Name
from pantheon.registry.catalog import NOTHING, Catalog, Pick
from pantheon.registry.selection import select


def saved_picks(
    catalog: Catalog, platform: str, offered: Sequence[Pick], own: Sequence[str] | None = None
) -> set[Pick]:
    """Return which of `offered` the settings give a platform, with `own` as its list if given."""
    lists = dict(catalog.settings.platform_toolsets)
    if own is not None:
        lists[platform] = tuple(map(Name, own))
    selection = select(catalog, platform, lists=lists)
    return {pick for pick in offered if selection.has(*pick)}


def names_for(
    catalog: Catalog, platform: str, offered: Sequence[Pick], wanted: Collection[Pick]
) -> list[str] | None:
    """Return the platform's list that gives just `wanted`, or None if it needs none.

    It keeps the bundles that the user wrote, and adds only the differences, so that later changes
    to those bundles still reach the platform.
    """
    written = catalog.settings.platform_toolsets.get(platform)
    names = [name.text for name in written or () if name.text[0] not in "+-"]
    if written == ():
        names = [NOTHING]
    for sign in "+-":
        have = saved_picks(catalog, platform, offered, names or [f"+{NOTHING}"])
        wrong = set(wanted) - have if sign == "+" else have - set(wanted)
        for provider in dict.fromkeys(pick.provider for pick in offered if pick in wrong):
            own = [pick for pick in offered if pick.provider is provider]
            name = catalog.name_of(provider)
            alone = {pick.provider for pick in catalog.resolve(name, removing=True)} == {provider}
            if alone and all((pick in wanted) == (sign == "+") for pick in own):
                names.append(sign + name)
            else:
                names += [sign + pick.tool for pick in own if pick in wrong]
    return names or None
