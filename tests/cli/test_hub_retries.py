"""Rate limits, server failures and signed redirects."""

import time
from email.utils import formatdate

import pytest
from harness.hub import CASE, FILES, NAME, Reply, files_of, refuses, unavailable

KINDS = {
    "api": lambda request: request.path.startswith("/api/"),
    "head": lambda request: request.method == "HEAD",
    "get": lambda request: request.method == "GET" and "/resolve/" in request.path,
    "store": lambda request: request.server == "store",
}


def fail_first(hub, kind, *replies):
    """Gives the replies to the first requests of that kind. Returns a list of the times at which such requests come."""
    times = []

    def meddle(request, _):
        if not KINDS[kind](request):
            return None
        times.append(time.time())
        return replies[len(times) - 1] if len(times) <= len(replies) else None

    hub.meddle = meddle
    return times


def fail_always(hub, kind, reply):
    hub.meddle = lambda request, _: KINDS[kind](request) and reply


def download(pirun, hub, cached):
    done = pirun.succeeds("download", NAME)
    assert files_of(cached / "snapshots" / hub.commit) == FILES
    return done.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_retry_after_is_honoured(pirun, hub, cached, kind):
    times = fail_first(hub, kind, Reply(429, {"Retry-After": 1}))
    assert "status 429; retry 1 of 5 in 1 s" in download(pirun, hub, cached)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_passing_failure_is_retried(pirun, hub, cached, kind):
    statuses = [500, 502, 503, 504, 408]
    fail_first(hub, kind, *[Reply(status, {"Retry-After": 0}) for status in statuses])
    messages = download(pirun, hub, cached)
    assert all(f"status {status}; retry" in messages for status in statuses)


@pytest.mark.parametrize("kind", KINDS)
def test_a_connection_that_drops_before_the_reply_is_retried(pirun, hub, cached, kind):
    fail_first(hub, kind, Reply(None))
    assert "retry 1 of 5" in download(pirun, hub, cached)


def test_the_wait_doubles_when_the_server_names_none(pirun, hub, cached):
    times = fail_first(hub, "api", Reply(500), Reply(429, {"Retry-After": "soon"}))
    download(pirun, hub, cached)
    assert times[1] - times[0] >= 0.5 and times[2] - times[1] >= 1


@pytest.mark.parametrize("kind", KINDS)
def test_retries_come_to_an_end(pirun, hub, kind):
    fail_always(hub, kind, unavailable())
    refuses(pirun, ["503", "5 retries", "try again later"])
    assert sum(map(KINDS[kind], hub.requests)) == 6


def test_a_refusal_is_not_retried(pirun, hub):
    refuses(pirun, "no public repository", "someone/else")
    assert len(hub.requests) == 1


def test_a_list_that_was_cut_off_starts_over(pirun, hub, cached):
    fail_first(hub, "api", Reply(200, {"Retry-After": 0}, b"x" * 9000, cut_after=8000))
    download(pirun, hub, cached)
    assert hub.requests[1].range is None


def test_a_date_is_measured_by_our_clock_if_the_server_gives_no_time(pirun, hub, cached):
    until = int(time.time()) + 2
    times = fail_first(hub, "api", Reply(429, {"Retry-After": formatdate(until, usegmt=True)}))
    download(pirun, hub, cached)
    assert times[1] >= until - 0.1  # C's time() may lag by a tick


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": 361}, "361"),
        ({"Retry-After": "9" * 30}, "1e+30"),
        ({"Retry-After": "Sun, 06 Nov 1994 09:00:00 GMT", "Date": "Sun, 06 Nov 1994 08:00:00 GMT"}, "3600"),
        ({"Retry-After": "Sunday, 06-Nov-94 09:00:00 GMT", "Date": "Sun, 06 Nov 1994 08:30:00 GMT"}, "1800"),
        ({"RateLimit": '"api";r=0;t=500'}, "501"),
        ({"RateLimit": '"pages";r=7;t=900, "api" ; r = 0 ; t = 500', "Retry-After": 1}, "501"),
        ({"RateLimit": '"api";r=3;t=900', "Retry-After": 400}, "400"),
    ],
)
def test_a_wait_past_the_limit_is_refused_at_once(pirun, hub, headers, seconds):
    fail_always(hub, "api", Reply(429, headers))
    refuses(pirun, ["429", f"a wait of {seconds} s", "at most 360 s", "HF_TOKEN"])
    assert len(hub.requests) == 1


def test_a_used_up_quota_is_waited_for(pirun, hub, cached):
    times = fail_first(hub, "head", Reply(429, {"RateLimit": '"resolvers";r=0;t=0'}))
    download(pirun, hub, cached)
    assert times[1] - times[0] >= 1


def test_a_cached_commit_spares_a_long_wait(pirun, hub):
    pirun.succeeds("download", NAME)
    fail_always(hub, "api", Reply(429, {"Retry-After": 60}))
    messages = CASE.check(pirun, model=NAME).stderr
    assert "using the cached" in messages and "at most 5 s" in messages


@pytest.mark.parametrize("length", [5000, 40_000])
def test_a_signed_address_is_sent_whole(pirun, hub, cached, length):
    hub.signature = "name=a%2Fb%3b+c/../d&Policy=" + "x" * length + "~_&Key-Pair-Id=K"
    download(pirun, hub, cached)
    assert {request.query for request in hub.downloads()} == {hub.signature}


def test_an_expired_address_is_replaced(pirun, hub, cached):
    def expire(request, _):
        if KINDS["get"](request):
            hub.signature = "signature=new"

    hub.meddle = expire
    download(pirun, hub, cached)
    first, second = hub.downloads()[:2]
    assert first.path == second.path and first.query != second.query


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("token", [None, "hf_made_up"])
def test_the_token_is_not_blamed_when_the_store_refuses(pirun, hub, status, token):
    fail_always(hub, "store", Reply(status))
    messages = refuses(pirun, ["file store", hub.store_url, status, "refused the address"], env={"HF_TOKEN": token})
    error = messages.partition("error: ")[2].lower()
    assert "token" not in error and "gated" not in error and "signature=" not in messages
    assert len(hub.downloads()) == 2
