import genai_prices

from ag2_tealtiger.wire import a_metered, metered


class Denied(BaseException):
    pass


class Recorder:
    """A payer that allows `cap` output tokens, and checks that opens and closes take turns."""

    def __init__(self, cap=None, denies=False):
        self.cap = cap
        self.denies = denies
        self.requests = []
        self.replies = []
        self.corrections = []

    def open(self, request):
        assert len(self.requests) == len(self.replies)
        if self.denies:
            raise Denied
        self.requests.append(request)
        return self.cap

    def close(self, reply):
        self.replies.append(reply)
        assert len(self.requests) == len(self.replies)

    async def a_open(self, request):
        return self.open(request)

    async def a_close(self, reply):
        self.close(reply)

    def correct(self, reply):
        self.corrections.append(reply)

    @property
    def states(self):
        return [reply.state for reply in self.replies]

    def around(self, row):
        return lambda: metered(self) if row.is_classic else a_metered(self)

    async def ask(self, row, provider, **options):
        return await row.ask(provider, around=self.around(row), **options)

    def dollars(self, row):
        usages = [reply.usage for reply in self.replies]
        return sum(row.price_of(_as_listed(usage), usage.tier) for usage in usages)


def _as_listed(usage):
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    return genai_prices.Usage(**{name: getattr(usage, name) for name in names}, **usage.details)
