"""Find out from a project's release notes whether an upgrade will break anything.

    python examples/web_release_check.py https://docs.example.org/releases/ 2.0

The agent reads the list of releases, follows the link to the one that you name, and reports what
was removed. It may fetch from that one site and nowhere else. With no key and no
PANTHEON_MODEL, the embedded model does the work.
"""

import argparse
import asyncio
from urllib.parse import urlsplit

from pantheon.agent import Agent
from pantheon.toolsets import WebToolSet

INSTRUCTIONS = (
    "Read pages with web_fetch, and follow their links if you need to. Answer only from the pages."
)


async def check_release(releases_url, version, model=None):
    site = urlsplit(releases_url).netloc
    web = WebToolSet("web", allow_hosts=[site], allow_public=False).only("web_fetch")
    async with Agent("upgrades", INSTRUCTIONS, model=model, toolsets=[web], max_turns=8) as agent:
        question = f"Which functions or options does version {version} remove?"
        return await agent.run(f"{question} Read {releases_url} to find out.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url", help="the page that lists the project's releases")
    parser.add_argument("version", help="the release that you mean to upgrade to")
    args = parser.parse_args()
    print(asyncio.run(check_release(args.url, args.version)).content)
