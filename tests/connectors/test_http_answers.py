"""What the HTTP connector makes of bodies, and of a request to wait."""

import pytest

from sagaplan import File, SagaplanError, ToolError
from sagaplan.connectors.retry_after import retry_after
from tests.connectors.calling import call


@pytest.mark.parametrize(
    ("media_type", "content", "name"),
    [
        ("application/pdf", b"%PDF-1.7 all in ASCII", "a.pdf"),
        ("image/png", bytes(range(256)), "a.png"),
        ("application/octet-stream", b"\x00\x01", "a.bin"),
        ("text/plain", "café".encode("latin-1"), "a.txt"),
        ("application/json", b'"\xff"', "a.json"),
    ],
)
async def test_a_body_that_is_not_text_is_a_file_with_the_same_bytes(
    service, stored, media_type, content, name
):
    service.answer(200, content, media_type)
    file = (await call(service.tools(), "api.get", path="a"))["body"]
    assert (stored[file["file"]], file["name"], file["media_type"]) == (content, name, media_type)


@pytest.mark.parametrize(
    ("media_type", "content", "value"),
    [
        ("text/plain; charset=latin-1", "café".encode("latin-1"), "café"),
        ("text/plain; charset=no-such", b"plain", "plain"),
        ("application/octet-stream", b"a,b\r\n", "a,b\r\n"),
        ("application/problem+json", b"\xef\xbb\xbf[1]", [1]),
        ("image/svg+xml", b"<svg/>", "<svg/>"),
    ],
)
async def test_text_stays_text(service, media_type, content, value):
    service.answer(200, content, media_type)
    assert (await call(service.tools(), "api.get", path="a"))["body"] == value


async def test_a_files_name_comes_from_the_server_without_its_folders(service):
    service.answer(200, b"\0", "application/zip", Content_Disposition='attachment; filename="../../all.zip"')
    assert (await call(service.tools(), "api.get", path="a"))["body"]["name"] == "all.zip"


async def test_a_file_is_sent_as_its_bytes(service, stored):
    await call(service.tools(), "api.put", path="a", body=File("a.png", b"\x89PNG").describe())
    assert (service.seen[0].body, service.seen[0].headers["Content-Type"]) == (b"\x89PNG", "image/png")


@pytest.mark.parametrize(
    ("tool", "status", "no_effect"),
    [("api.get", 503, True), ("api.post", 429, True), ("api.post", 403, True), ("api.post", 503, False)],
)
async def test_a_request_to_wait_is_passed_on(service, tool, status, no_effect):
    service.answer(status, Retry_After="7")
    with pytest.raises(SagaplanError) as caught:
        await call(service.tools(), tool, path="a")
    assert (caught.value.retry_after, getattr(caught.value, "retry", False)) == (7, no_effect)


async def test_a_wait_of_over_a_day_fails_the_call(service):
    service.answer(429, Retry_After="172800")
    with pytest.raises(ToolError, match="wait of 2d") as caught:
        await call(service.tools(), "api.get", path="a")
    assert not caught.value.retry


async def test_a_refusal_that_is_cut_off_is_still_a_refusal(service):
    service.answer(409, b"{", Content_Length="100")
    with pytest.raises(ToolError, match="409"):
        await call(service.tools(), "api.post", path="a")


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        ("-5", None),
        ("soon", None),
    ],
)
def test_a_date_is_read_by_the_servers_clock(given, seconds):
    assert retry_after({"retry-after": given, "date": "Sun, 06 Nov 1994 08:49:37 GMT"}) == seconds
