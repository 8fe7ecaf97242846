openapi: 3.1.0
info:
  title: A fictional IT service
  version: "1"
  description: A request that is repeated with the same Idempotency-Key has no second effect.
paths:
  /accounts:
    get:
      operationId: listAccounts
      summary: List the accounts.
      responses:
        "200":
          description: Every account.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Account"}}
    post:
      operationId: createAccount
      summary: Create an account, and give its first password.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string}
                email: {type: string}
                manager: {type: string, description: The manager's email address.}
              required: [name, email, manager]
      responses:
        "200":
          description: The new account.
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: {type: string}
                  password: {type: string, format: password}
                required: [id, password]
        "409": {description: The address already has an account.}
  /accounts/{account}:
    parameters: [$ref: "#/components/parameters/account"]
    delete:
      operationId: deleteAccount
      summary: Delete an account that has no groups, licence or laptop.
      responses:
        "204": {description: The account is gone.}
        "409": {description: The account still has something.}
  /accounts/{account}/groups/{group}:
    parameters:
      - $ref: "#/components/parameters/account"
      - {name: group, in: path, required: true, schema: {type: string}}
    put:
      operationId: joinGroup
      summary: Add an account to a group.
      responses:
        "204": {description: The account is in the group.}
        "404": {description: There is no such group.}
        "409": {description: Another request has added it already.}
    delete:
      operationId: leaveGroup
      summary: Take an account out of a group.
      responses:
        "204": {description: The account is not in the group.}
  /accounts/{account}/licence:
    parameters: [$ref: "#/components/parameters/account"]
    put:
      operationId: assignLicence
      summary: Give an account a seat of a product.
      parameters:
        - {name: product, in: query, required: true, schema: {type: string}}
      responses:
        "204": {description: The account has the seat.}
        "409": {description: "No seat is free, or the account has a licence already."}
    delete:
      operationId: releaseLicence
      summary: Free an account's seat.
      responses:
        "204": {description: The account has no seat.}
  /accounts/{account}/laptop:
    parameters: [$ref: "#/components/parameters/account"]
    put:
      operationId: orderLaptop
      summary: 'Order a laptop. When it ships, the vendor posts {"parcel": "..."} to the address in notify.'
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, properties: {notify: {type: string}}, required: [notify]}
      responses:
        "204": {description: The laptop is ordered.}
        "409": {description: The account has a laptop already.}
    delete:
      operationId: cancelLaptop
      summary: Cancel the order of a laptop.
      responses:
        "204": {description: No laptop is on order.}
        "409": {description: The laptop has shipped.}
  /accounts/{account}/welcome:
    parameters: [$ref: "#/components/parameters/account"]
    post:
      operationId: sendWelcome
      summary: Send the person a letter with their first password and their parcel's number.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                password: {type: string, format: password}
                parcel: {type: string}
              required: [password, parcel]
      responses:
        "204": {description: The letter is sent.}
        "403": {description: That is not the account's password.}
components:
  parameters:
    account: {name: account, in: path, required: true, description: The account's id., schema: {type: string}}
  schemas:
    Account:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        email: {type: string}
        manager: {type: string}
        groups: {type: array, items: {type: string}}
        licence: {type: [string, "null"]}
        parcel: {type: [string, "null"], description: The parcel in which the laptop was shipped.}
        welcomed: {type: boolean}
      required: [id, name, email, manager, groups, licence, parcel, welcomed]
