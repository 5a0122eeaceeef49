"""The list of a caller's conversations, and the details of one."""

from dataclasses import replace

from pantheon.core import events as ev
from pantheon.core.event_json import usage_to_json
from pantheon.core.messages import Json
from pantheon.serve.web.approvals import rights_over
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.chats import Chats
from pantheon.serve.web.digests import Digests
from pantheon.serve.web.runs import Runs
from pantheon.serve.web.views import grant_view, pending_view
from pantheon.session.store import SessionInfo
from pantheon.session.store_client import StoreClient
from pantheon.toolset.switches import DISABLED

_ALL = 2**31


class Listing:
    def __init__(self, chats: Chats, runs: Runs) -> None:
        self._chats, self._runs = chats, runs
        self._digests = Digests(chats.store)

    async def summaries(
        self, caller: Caller, offset: int, limit: int, query: str = ""
    ) -> tuple[list[Json], int]:
        """Return a page of conversations, last used first, and how many there are.

        With a `query`, only those count that have all of its words.
        """
        store = StoreClient(self._chats.store)
        most = _ALL if query else min(offset + limit, _ALL)
        infos = await store.page(user=caller.user, status=None, after=None, limit=most)
        if query:
            infos = [each for each in infos if (await self._digests.of(each)).matches(query)]
        total = len(infos) if query else await store.count(user=caller.user)
        return [await self.summary(info) for info in infos[offset : offset + limit]], total

    async def summary(self, info: SessionInfo) -> Json:
        digest = await self._digests.of(info)
        return {
            "id": info.id,
            "title": digest.title,
            "status": await self._runs.status(info),
            "created": info.created,
            "updated": info.updated,
            "last_job_result": digest.last_job_result,
        }

    async def details(self, caller: Caller, session_id: str) -> Json:
        info = await self._chats.find(caller, session_id)
        session = await self._chats.agent.session(session_id, user=caller.user)
        saved = (e for e in reversed(session.events) if isinstance(e, ev.StateSaved))
        was_asked = any(isinstance(each, ev.ApprovalDecided) for each in session.events)
        grants = await self._chats.talk(caller, session_id).grants() if was_asked else []
        return await self.summary(replace(info, status=session.status)) | {
            "pending": [
                pending_view(call) | await rights_over(self._chats.agent, caller, call)
                for call in session.pending
            ],
            "disabled_toolsets": list(next((e.value for e in saved if e.key == DISABLED), [])),
            "grants": [grant_view(grant, caller) for grant in grants],
            "usage": usage_to_json(session.usage),
        }

    def forget(self, session_id: str) -> None:
        self._digests.forget(session_id)
