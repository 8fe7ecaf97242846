"""The fictional IT service that openapi.yaml describes, with its laptop vendor: `python service.py [PORT]`.

It knows nothing of sagaplan, and keeps its accounts in `data/accounts.json`. No handler awaits anything, so
each request is atomic.
"""

import argparse
import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

import httpx2
import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter

FILE = Path(__file__).resolve().parent / "data" / "accounts.json"
TOKEN = "fictional-token"
GROUPS = ("design", "engineering", "sales", "staff")
SEATS = {"office": 100, "studio": 0}
SECONDS_TO_SHIP = 1

Key = Annotated[str, Header(alias="Idempotency-Key")]
Text = Annotated[str, Body(embed=True)]


class Order(BaseModel):
    notify: str
    ships_at: float
    reported: bool = False


class Account(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    name: str
    email: str
    manager: str
    groups: list[str] = []
    licence: str | None = None
    parcel: str | None = None
    welcomed: bool = False
    password: str = Field(default_factory=lambda: secrets.token_urlsafe(12))
    order: Order | None = None
    keys: list[str] = []
    """The idempotency keys of the requests that have taken effect."""


STORED = TypeAdapter(dict[str, Account])
accounts = STORED.validate_json(FILE.read_bytes()) if FILE.exists() else {}


def save() -> None:
    FILE.parent.mkdir(exist_ok=True)
    draft = FILE.with_suffix(".new")
    draft.write_bytes(STORED.dump_json(accounts, indent=2))
    draft.replace(FILE)


def find(account: str) -> Account:
    if account not in accounts:
        raise HTTPException(404, f"No account has the id {account}.")
    return accounts[account]


async def authenticate(authorization: Annotated[str, Header()] = "") -> None:
    if authorization != f"Bearer {TOKEN}":
        raise HTTPException(401, "The token is wrong.")


async def ship_laptops() -> None:
    """Play the vendor, who ships each order and repeats the callback until it gets a final answer."""
    async with httpx2.AsyncClient(trust_env=False) as client:
        while True:
            await asyncio.sleep(0.5)
            for one in list(accounts.values()):
                if one.order and not one.order.reported and one.order.ships_at <= time.time():
                    one.parcel = f"P-{one.id}"
                    with suppress(httpx2.HTTPError):
                        answer = await client.post(one.order.notify, json={"parcel": one.parcel})
                        one.order.reported = answer.status_code < 429
                    save()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    vendor = asyncio.create_task(ship_laptops())
    yield
    vendor.cancel()


app = FastAPI(lifespan=lifespan, dependencies=[Depends(authenticate)], openapi_url=None)


@app.get("/accounts")
async def list_accounts() -> list[dict[str, object]]:
    return [one.model_dump(exclude={"password", "order", "keys"}) for one in accounts.values()]


@app.post("/accounts")
async def create_account(name: Text, email: Text, manager: Text, key: Key) -> dict[str, str]:
    one = next((one for one in accounts.values() if one.email == email), None)
    if one is None:
        one = Account(name=name, email=email, manager=manager, keys=[key])
        accounts[one.id] = one
        save()
    elif key not in one.keys:
        raise HTTPException(409, f"{email} already has an account.")
    return {"id": one.id, "password": one.password}


@app.delete("/accounts/{account}", status_code=204)
async def delete_account(account: str) -> None:
    if (one := accounts.get(account)) and (one.groups or one.licence or one.order):
        raise HTTPException(409, f"{one.email} still has a group, a licence or a laptop.")
    accounts.pop(account, None)
    save()


@app.put("/accounts/{account}/groups/{group}", status_code=204)
async def join_group(account: str, group: str, key: Key) -> None:
    if key in (one := find(account)).keys:
        return
    if group not in GROUPS:
        raise HTTPException(404, f"There is no group {group}. The groups are: {', '.join(GROUPS)}.")
    if group in one.groups:
        raise HTTPException(409, f"{one.email} is in {group} already.")
    one.groups.append(group)
    one.keys.append(key)
    save()


@app.delete("/accounts/{account}/groups/{group}", status_code=204)
async def leave_group(account: str, group: str) -> None:
    one = find(account)
    one.groups = [other for other in one.groups if other != group]
    save()


@app.put("/accounts/{account}/licence", status_code=204)
async def assign_licence(account: str, product: str, key: Key) -> None:
    if key in (one := find(account)).keys:
        return
    if product not in SEATS:
        raise HTTPException(404, f"There is no product {product}. The products are: {', '.join(SEATS)}.")
    if one.licence:
        raise HTTPException(409, f"{one.email} has a licence already.")
    if sum(other.licence == product for other in accounts.values()) >= SEATS[product]:
        raise HTTPException(409, f"No seat of {product} is free.")
    one.licence = product
    one.keys.append(key)
    save()


@app.delete("/accounts/{account}/licence", status_code=204)
async def release_licence(account: str) -> None:
    find(account).licence = None
    save()


@app.put("/accounts/{account}/laptop", status_code=204)
async def order_laptop(account: str, notify: Annotated[HttpUrl, Body(embed=True)], key: Key) -> None:
    if key in (one := find(account)).keys:
        return
    if one.order:
        raise HTTPException(409, f"{one.email} has a laptop already.")
    one.order = Order(notify=str(notify), ships_at=time.time() + SECONDS_TO_SHIP)
    one.keys.append(key)
    save()


@app.delete("/accounts/{account}/laptop", status_code=204)
async def cancel_laptop(account: str) -> None:
    if (one := find(account)).parcel:
        raise HTTPException(409, f"The laptop has shipped, in the parcel {one.parcel}.")
    one.order = None
    save()


@app.post("/accounts/{account}/welcome", status_code=204)
async def send_welcome(account: str, password: Text, parcel: Text) -> None:
    one = find(account)
    if (password, parcel) != (one.password, one.parcel):
        raise HTTPException(403, "That is not the account's password and parcel.")
    one.welcomed = True
    save()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the fictional IT service on this machine.")
    parser.add_argument("port", nargs="?", type=int, default=8100)
    uvicorn.run(app, host="127.0.0.1", port=parser.parse_args().port)
