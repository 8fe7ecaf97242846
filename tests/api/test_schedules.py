"""The routes of schedules, and who may use them."""

import pytest
from playwright.async_api import expect

from tests.api.browser import assert_accessible, press
from tests.api.desk import MAIL, refusal

NIGHTLY = {"name": "nightly", "cron": "0 0 29 2 *", "plan": {"goal": "Send mail", "steps": [MAIL]}}


async def test_only_an_admin_adds_one_and_others_do_not_see_it(desk):
    assert refusal(await desk.post("requester", "/v1/schedules", NIGHTLY)) == (403, "FORBIDDEN")
    added = (await desk.post("root", "/v1/schedules", NIGHTLY)).json()
    assert (added["state"], added["actor"], len(added["next_times"])) == ("active", "root", 3)
    assert refusal(await desk.post("root", "/v1/schedules", NIGHTLY | {"cron": "@daily"}))[0] == 409
    assert (await desk.get("requester", "/v1/schedules")).json() == []
    for method, action in [("GET", ""), ("DELETE", ""), ("POST", "/pause"), ("POST", "/trigger")]:
        response = await desk.call("requester", method, f"/v1/schedules/nightly{action}")
        assert refusal(response) == (404, "UNKNOWN_SCHEDULE")

    assert (await desk.post("root", "/v1/schedules/nightly/pause")).json()["state"] == "paused"
    run = desk.run((await desk.post("root", "/v1/schedules/nightly/trigger")).json()["id"])
    assert refusal(await desk.post("root", "/v1/schedules/nightly/trigger")) == (409, "STILL_OPEN")
    await run.wait()
    await run.approve("mail")
    assert ((await run.result()).schedule, desk.effects) == ("nightly", [("mail", "hello")])
    resumed = (await desk.post("root", "/v1/schedules/nightly/resume")).json()
    assert (resumed["state"], resumed["last_run"]["status"]) == ("active", "completed")
    assert (await desk.call("root", "DELETE", "/v1/schedules/nightly")).status_code == 204
    assert (await desk.get("root", "/v1/schedules")).json() == []


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_the_page_pauses_and_triggers_one(desk, page):
    await desk.post("root", "/v1/schedules", NIGHTLY | {"plan": {"goal": "<b>Mail</b>", "steps": [MAIL]}})
    await page.get_by_role("link", name="Schedules").click()
    await expect(page.get_by_role("article", name="nightly")).to_contain_text("<b>Mail</b>")
    await press(page, "Pause")
    await expect(page.get_by_text("Paused")).to_be_visible()
    assert (await desk.get("root", "/v1/schedules/nightly")).json()["state"] == "paused"
    await assert_accessible(page)
    await press(page, "Start a run now")
    await expect(page.get_by_text("From the schedule")).to_be_visible()
    assert [run["schedule"] for run in (await desk.get("root", "/v1/runs")).json()] == ["nightly"]
