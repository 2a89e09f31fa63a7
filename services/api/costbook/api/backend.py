"""The connections and caches that all requests share."""

from costbook.api.feeds import Feeds
from costbook.api.pools import Pool
from costbook.service.decider import Decider
from costbook.service.recorder import Recorder
from costbook.service.runtime import Service
from costbook.service.token_cache import TokenCache
from costbook.wire import subjects


class Backend:
    def __init__(self, service: Service) -> None:
        self.service, self.cache = service, service.cache
        self.tokens = TokenCache()
        self.recorder = Recorder(service, stalled_seconds=4)
        self.decider = Decider(service.cache, self.wake_enforcer)
        self.reading = Pool(4, limit_seconds=15)
        self.reporting = Pool(2, limit_seconds=30)
        self.exporting = Pool(2, limit_seconds=120)
        self.changing = Pool(3, limit_seconds=300)  # a new budget is counted from the whole log
        streaming = Pool(2, limit_seconds=15)
        self.pools = (self.reading, self.reporting, self.exporting, self.changing, streaming)
        self.feeds = Feeds(streaming, service.cache)

    async def wake_enforcer(self) -> None:
        await self.service.connection.publish(subjects.WAKE, b"")
